package httpapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"os"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/leasedhq/leased/internal/service/budget"
	"github.com/leasedhq/leased/internal/wire"
)

const jsonType = "application/json"

// checkHeaders refuses what can be refused without reading the body.
func checkHeaders(request *http.Request) error {
	// A form or a script can send the other types to any site without a preflight, so this
	// also stops a browser that is too old to send Origin.
	contentType := request.Header.Get("Content-Type")
	if media, _, err := mime.ParseMediaType(contentType); err != nil || media != jsonType {
		return withStatus(http.StatusUnsupportedMediaType,
			wire.InvalidField("Content-Type", "must be %s, not %.100q; with curl, add -H 'Content-Type: %[1]s'", jsonType, contentType))
	}
	if encoding := request.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return withStatus(http.StatusUnsupportedMediaType, wire.InvalidField("Content-Encoding", "is not supported: send the body uncompressed"))
	}
	// To ignore Purge?prefix=a would be to purge every prefix.
	if request.URL.RawQuery != "" {
		return wire.InvalidField("query", "must be empty: every field goes in the JSON body")
	}
	if request.ContentLength > wire.MaxRequestBytes {
		return tooLarge()
	}
	return nil
}

func tooLarge() error {
	return withStatus(http.StatusRequestEntityTooLarge,
		wire.InvalidField("body", "must be at most %d bytes, and a write in it at most %d", wire.MaxRequestBytes, wire.MaxWriteBytes))
}

// readBody takes the body's bytes from the budget, and only then reads them.
func (a *api) readBody(ctx context.Context, c *call) (body []byte, release func(), err error) {
	var buffer bytes.Buffer
	size := int(c.request.ContentLength)
	if size < 0 {
		// A body in chunks does not tell its size. Unless it ends while small, it counts as the largest.
		if _, err := buffer.ReadFrom(io.LimitReader(c.request.Body, budget.SmallBytes+1)); err != nil {
			return nil, nil, unreadable(err)
		}
		size = buffer.Len()
		if size > budget.SmallBytes {
			size = wire.MaxRequestBytes
		}
	}
	release, err = a.Admit(ctx, c.method, size)
	if err != nil {
		return nil, nil, err
	}
	if err := readRest(ctx, &buffer, c.request.Body, size); err != nil {
		release()
		return nil, nil, err
	}
	return buffer.Bytes(), release, nil
}

// readRest reads to the body's end, which is also when net/http starts to notice a caller that has gone.
func readRest(ctx context.Context, buffer *bytes.Buffer, body io.Reader, size int) error {
	rest := size - buffer.Len()
	buffer.Grow(rest + bytes.MinRead)
	if _, err := buffer.ReadFrom(io.LimitReader(body, int64(rest)+1)); err != nil {
		return unreadable(err)
	}
	if buffer.Len() > size {
		return tooLarge()
	}
	return ctx.Err()
}

func unreadable(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return withStatus(http.StatusRequestTimeout, status.Error(codes.DeadlineExceeded, "the request's body did not arrive in time"))
	}
	return wire.InvalidField("body", "cannot be read: %v", err)
}

// decode is stricter than grpc-gateway's decoder, which ignores whatever follows the first value.
func decode(body []byte, request any) error {
	// An empty body is more often a script's failed pipe than a request with no fields.
	if len(bytes.TrimSpace(body)) == 0 {
		return wire.InvalidField("body", "is empty: send a JSON object, or {} for no fields")
	}
	message := request.(proto.Message)
	if err := protojson.Unmarshal(body, message); err != nil {
		cause := strings.TrimSpace(strings.TrimPrefix(err.Error(), "proto:"))
		return wire.InvalidField("body", "is not a JSON %s: %.300s", message.ProtoReflect().Descriptor().Name(), cause)
	}
	return nil
}
