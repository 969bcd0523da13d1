FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# Go takes the version from .git, and must not count what .dockerignore left out as a change.
# A linked worktree's .git is a file that points outside the context.
RUN if [ -d .git ]; then git ls-files -z --deleted | git update-index -z --assume-unchanged --stdin; else rm -f .git; fi
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X github.com/leasedhq/leased/internal/version.linkedVersion=$VERSION" \
    -o /out/ ./cmd/leased ./cmd/leasectl

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/ /usr/local/bin/
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 7420 7421 7422
ENTRYPOINT ["/usr/local/bin/leased"]
CMD ["serve"]
