# It holds a pod's namespaces.
FROM scratch
COPY busybox tini-static /
USER 65535
ENTRYPOINT ["/tini-static", "--", "/busybox", "sleep", "inf"]
