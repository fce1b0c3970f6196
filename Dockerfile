# The base images. Set them to use a mirror, or to pin a digest. The first and the last must have
# the same release of Debian, as the program is linked against its C library.
ARG RUST_IMAGE=rust:1.95-slim-bookworm
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
# Cargo's profile. `dev` builds much sooner, into a larger and slower program.
ARG PROFILE=release
WORKDIR /src
COPY . .
RUN cargo build --locked --profile "$PROFILE" --bin towline \
    && if [ "$PROFILE" = dev ]; then dir=debug; else dir="$PROFILE"; fi \
    && cp "target/$dir/towline" /towline

# The very packages that the tests use, as another version may render a chart differently.
# micromamba checks each against its sum. None of the programs needs a library from its package.
FROM ${MICROMAMBA_IMAGE} AS tools
ARG HELM_VERSION=4.2.0
ARG KUSTOMIZE_VERSION=5.8.1
ARG ORAS_VERSION=1.2.3
ARG GIT_LFS_VERSION=3.7.1
RUN micromamba create --yes --quiet --prefix /tmp/tools --override-channels --channel conda-forge \
    "kubernetes-helm==$HELM_VERSION" "kustomize==$KUSTOMIZE_VERSION" \
    "oras==$ORAS_VERSION" "git-lfs==$GIT_LFS_VERSION"

FROM ${BASE_IMAGE}
# Debian's, as conda-forge's package has no program.
ARG JSONNET_VERSION=0.18.0
# ssh refuses to run as a user who has no name, and libnss-unknown gives one to any ID.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates git "jsonnet=$JSONNET_VERSION*" libnss-unknown openssh-client tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && ln -s /usr/local/bin/towline /work
COPY --from=tools --chown=0:0 /tmp/tools/bin/helm /tmp/tools/bin/kustomize \
    /tmp/tools/bin/oras /tmp/tools/bin/git-lfs /usr/local/bin/
COPY --from=build /towline /usr/local/bin/towline
# Any other ID works too. It is a number, or `runAsNonRoot` could not check it.
USER 65532:65532
# tini reaps the processes that a killed git, helm or kustomize leaves behind. The program is named
# in the arguments, because OCM's operator passes `/work agent ...` there.
ENTRYPOINT ["tini", "--"]
CMD ["towline", "--help"]
