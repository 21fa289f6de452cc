# The image of the pods of `ackcheck run --engine kubernetes`. See docs/shards.md.
ARG BUILDER=rust:1.91-bookworm
ARG BASE=debian:bookworm-slim

FROM $BUILDER AS build
COPY . /source
RUN cargo install --locked --path /source --root /installed

# The command reads each shard's history with `cat`, so the base needs that.
FROM $BASE
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /installed/bin/ackcheck /usr/bin/
# A number, so that Kubernetes can see that it is not root.
USER 65534:65534
ENTRYPOINT ["ackcheck"]
