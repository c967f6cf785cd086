"""The flags of `tidebook run` that say how the cluster's HPA controller is set up. No API tells that."""

from dataclasses import dataclass
from typing import Annotated

from tidebook.app.cli.flags import option
from tidebook.domain.errors import within


@dataclass(frozen=True)
class HpaFlags:
    """Each is named after the flag of kube-controller-manager that it repeats."""

    hpa_sync_period: Annotated[str | None, option("DURATION", "The HPA controller's, if it is not 15s.")] = None
    hpa_downscale_stabilization: Annotated[str | None, option("DURATION", "The HPA controller's, if it is not 5m.")] = (
        None
    )
    hpa_tolerance: Annotated[str | None, option("NUMBER", "The HPA controller's, if it is not 0.1.")] = None

    def settings(self) -> dict[str, str]:
        from tidebook.domain.autoscaler.setting_keys import check_each

        flags = {
            "sync-period": ("--hpa-sync-period", self.hpa_sync_period),
            "scale-down-delay": ("--hpa-downscale-stabilization", self.hpa_downscale_stabilization),
            "scale-up-tolerance": ("--hpa-tolerance", self.hpa_tolerance),
            "scale-down-tolerance": ("--hpa-tolerance", self.hpa_tolerance),
        }
        settings = {}
        for key, (flag, text) in flags.items():
            if text is not None:
                with within(flag):
                    check_each({key: text})
                settings[key] = text
        return settings
