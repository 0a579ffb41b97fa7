# From the repository's root: docker build -f deploy/Dockerfile -t sluicegate:0.1.0 .
# An older Debian than the image's, so that the binary also runs on hosts with an older glibc.
FROM rust:1.95-bookworm AS build
# With PGO=false the build takes a third of the time, and a call costs more.
ARG PGO=true
RUN if [ "$PGO" != false ]; then \
        apt-get update && apt-get install --yes --no-install-recommends redis-server && rustup component add llvm-tools; \
    fi
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    if [ "$PGO" != false ]; then deploy/pgo/build /out/sluicegate; \
    else cargo build --release --locked && install -D target/release/sluicegate /out/sluicegate; fi \
    && strip /out/sluicegate \
    && ln -s sluicegate /out/ratelimit

# glibc, libgcc and the CA roots, and no shell.
FROM gcr.io/distroless/cc-debian13
COPY --from=build /out/ /bin/
COPY LICENSE /usr/share/doc/sluicegate/
# A number, so that Kubernetes can verify runAsNonRoot. Any other user works too.
USER 65532:65532
WORKDIR /
EXPOSE 8080 8081
# Deployments of envoyproxy/ratelimit name /bin/ratelimit as the entry point, as the command, or not at all. With no
# ENTRYPOINT, all three start it.
CMD ["/bin/ratelimit"]
