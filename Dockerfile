ARG BUILD_IMAGE=rust:1.95-bookworm

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
WORKDIR /source
COPY . .
RUN --mount=type=cache,id=tailrace-target,target=/source/target \
    cargo build --locked --profile "$PROFILE" --package tailrace --package tailrace-operator \
    && built="target/$([ "$PROFILE" = dev ] && echo debug || echo "$PROFILE")" \
    && install -s -D -t /image/usr/local/bin "$built/tailrace" "$built/tailrace-operator"
# The image holds only the binaries, the libraries that they load, and the public CA certificates.
RUN ldd /image/usr/local/bin/* | grep -o '[[:space:]]/[^ ]*' | sort -u \
    | xargs cp -L --parents -t /image /etc/ssl/certs/ca-certificates.crt \
    && install -d -m 1777 /image/tmp

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/tailrace"]
