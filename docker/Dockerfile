# Built from the checkout's root. See docs/docker.md.

FROM rust:1.95-bookworm AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock build.rs ./
COPY crates crates
COPY migrations migrations
COPY src src
RUN cargo build --locked --release --package sandur && strip target/release/sandur

# The same release of Debian, since the binary needs the glibc that it was linked against.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /build/target/release/sandur /usr/local/bin/
# A new volume takes this folder's owner.
RUN install -d -o 10001 -g 10001 -m 700 /data
USER 10001:10001
ENV SANDUR_LISTEN=0.0.0.0:8181 SANDUR_DATA_DIR=/data
VOLUME /data
EXPOSE 8181
ENTRYPOINT ["sandur"]
CMD ["serve"]
