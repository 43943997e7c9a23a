# Build it from the root of the checkout: docker build -f deploy/Dockerfile -t sluice .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/ ./cmd/...

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /bin/
# The gateway keeps large uploads here.
COPY --from=build --chown=65532:65532 /var/tmp /tmp
ENV PATH=/bin
USER 65532:65532
ENTRYPOINT ["worker"]
