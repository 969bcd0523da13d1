// Package display prints the service's responses, for people or as JSON.
//
// Names, holders, values and reasons are chosen by other users. Whatever they
// hold, nothing printed here can steer a terminal or forge a row.
package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Printer writes data to Out and messages to Err.
type Printer struct {
	Out, Err io.Writer
	JSON     bool
	// Interactive means that a person is likely to be reading Err.
	Interactive bool
	// Now gives the present, in the zone that times are shown in.
	Now func() time.Time
}

// Notef writes a message of one line.
func (p Printer) Notef(format string, arguments ...any) {
	_, _ = fmt.Fprintln(p.Err, "leasectl:", escape(fmt.Sprintf(format, arguments...)))
}

// print writes the response as JSON, or else the rows in columns.
func (p Printer) print(response proto.Message, rows [][]string) error {
	if p.JSON {
		return p.printJSON(response)
	}
	var text bytes.Buffer
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(table, strings.Join(cells(row), "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := text.WriteTo(p.Out)
	return err
}

func (p Printer) printf(response proto.Message, format string, arguments ...any) error {
	return p.print(response, [][]string{{fmt.Sprintf(format, arguments...)}})
}

func (p Printer) printJSON(response proto.Message) error {
	encoded, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(response)
	if err != nil {
		return err
	}
	// protojson varies its spacing from build to build.
	var compact bytes.Buffer
	if err := json.Compact(&compact, encoded); err != nil {
		return err
	}
	_, err = fmt.Fprintln(p.Out, escapeJSON(compact.String()))
	return err
}

func cells(row []string) []string {
	safe := make([]string, len(row))
	for index, cell := range row {
		if safe[index] = escape(cell); cell == "" {
			safe[index] = "-"
		}
	}
	return safe
}
