ARG BUILDER=docker.io/library/golang:1.27

FROM ${BUILDER} AS build
ARG VERSION=devel
ENV CGO_ENABLED=0
WORKDIR /out/var/lib/regent
WORKDIR /src
COPY . .
RUN go build -trimpath -ldflags "-s -X main.version=$VERSION" -o /out/regent ./cmd/regent

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY packaging/image/ /etc/
COPY --from=build /out/regent /usr/local/bin/regent
COPY --from=build --chown=65532:65532 /out/var/lib/ /var/lib/
USER 65532:65532
# The default data directory is then /var/lib/regent, and client commands run in the container find the controller.
ENV PATH=/usr/local/bin XDG_STATE_HOME=/var/lib
VOLUME /var/lib/regent
EXPOSE 7720 7721
HEALTHCHECK --interval=10s --timeout=6s CMD ["regent", "probe", "http://127.0.0.1:7721/livez"]
ENTRYPOINT ["regent"]
CMD ["serve"]
