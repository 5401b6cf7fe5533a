# Stand-ins for users' own images in the cluster tests. They hold none of our files, and their user is root.

ARG BASE=debian:bookworm-slim

FROM ${BASE} AS plain
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

# The plain `cargo` package predates sparse registries.
FROM plain AS toolchain
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates cargo-web golang-go \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
