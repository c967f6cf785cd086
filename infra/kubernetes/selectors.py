"""Label selectors: as text, as objects, and what they match."""

import re

from tidebook.infra.kubernetes.api import Object


def parse_selector(text: str) -> Object:
    """The form in which a custom resource gives its selector: `a=b,c in (d,e),!f`."""
    selector: Object = {"matchLabels": {}, "matchExpressions": []}
    for term in re.findall(r"(?:[^,(]|\([^)]*\))+", text):
        parts = re.fullmatch(r"\s*(!?)([^\s=!]+)\s*(?:(==?|!=|in\b|notin\b)\s*\(?([^()]*)\)?)?\s*", term)
        if not parts:
            raise ValueError(text)
        absent, key, operator, values = parts.groups()
        if operator in ("=", "=="):
            selector["matchLabels"][key] = values.strip()
        else:
            name = {"in": "In", "notin": "NotIn", "!=": "NotIn"}.get(operator, "DoesNotExist" if absent else "Exists")
            selector["matchExpressions"].append(
                {"key": key, "operator": name, "values": re.findall(r"[^\s,]+", values or "")}
            )
    return selector


def selector_text(selector: Object) -> str:
    terms = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    for term in selector.get("matchExpressions") or ():
        if term["operator"].endswith("In"):
            terms.append(f"{term['key']} {term['operator'].lower()} ({','.join(term['values'])})")
        else:
            terms.append(term["key"] if term["operator"] == "Exists" else f"!{term['key']}")
    return ",".join(terms)


def matches(labels: dict[str, str], selector: Object) -> bool:
    for term in selector.get("matchExpressions") or ():
        if term["operator"].endswith("In"):
            present = labels.get(term["key"]) in term["values"]
        else:
            present = term["key"] in labels
        if present != (term["operator"] in ("In", "Exists")):
            return False
    return bool((selector.get("matchLabels") or {}).items() <= labels.items())
