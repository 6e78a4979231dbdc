# Any image with Rust 1.100, a C compiler and glibc 2.34 or later, which resolves names even when linked statically.
ARG BUILD_IMAGE=rust:1.100-bookworm
# The program is static, so this can be any image, or none.
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
WORKDIR /build
# An explicit target keeps the flag away from procedural macros.
ENV RUSTFLAGS="-C target-feature=+crt-static" CARGO_BUILD_TARGET=host-tuple

# The dependencies have their own layer, which is rebuilt only when these files change.
COPY Cargo.toml Cargo.lock ./
COPY xtask/Cargo.toml xtask/
RUN mkdir src xtask/src && touch src/lib.rs src/main.rs xtask/src/lib.rs \
    && cargo build --release --locked --package dormouse --lib

COPY src src
RUN touch src/lib.rs src/main.rs && cargo build --release --locked --package dormouse \
    && cp target/*/release/dormouse /dormouse

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /dormouse /usr/local/bin/dormouse
COPY LICENSE /usr/share/licenses/dormouse/LICENSE
LABEL org.opencontainers.image.title="dormouse" org.opencontainers.image.licenses="Apache-2.0"
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/dormouse"]
CMD ["operator"]
