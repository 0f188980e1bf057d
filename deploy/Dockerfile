# An image with the four programs and a NATS server. Build it from the repository's root:
#
#   docker build -f deploy/Dockerfile -t agentmesh .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /out/ ./cmd/... github.com/nats-io/nats-server/v2

FROM debian:13-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl git && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 agentmesh \
    && install -d -o agentmesh /etc/agentmesh /var/lib/agentmesh /var/lib/nats
COPY --from=build /out/ /usr/local/bin/
USER agentmesh
ENV AGENTMESH_DATA=/var/lib/agentmesh
CMD ["agentmesh", "--help"]
