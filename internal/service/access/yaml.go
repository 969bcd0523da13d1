package access

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The auth file is read as YAML nodes rather than into structs, because nodes
// know their lines and the library's own errors quote values.

var credentialSyntax = regexp.MustCompile(credentialPrefix + `[A-Z2-7]{26,}`)

func parseYAML(content []byte) (*yaml.Node, error) {
	if found := credentialSyntax.FindIndex(content); found != nil {
		return nil, fmt.Errorf(`line %d: this is a credential, which must stay secret; list its hash, which starts with "sha256:"`, lineAt(content, found[0]))
	}
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	var root *yaml.Node
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New(`the file is empty; it needs a list of "principals"`)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(content, err)
		case isNull(document.Content[0]):
			continue
		case root != nil:
			return nil, errorAt(&document, "a second YAML document begins; list all principals in one")
		}
		root = document.Content[0]
		if err := refuseAliases(root); err != nil {
			return nil, err
		}
	}
}

// syntaxError adds advice for the usual slips, and the line where the library leaves it out.
func syntaxError(content []byte, err error) error {
	const quoteIt = `; put a pattern that starts with * in quotes, as in "*"`
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	switch {
	case strings.HasPrefix(message, "unknown anchor '"):
		alias := "*" + strings.Split(message, "'")[1]
		message = fmt.Sprintf("line %d: YAML takes this for an alias", lineAt(content, bytes.Index(content, []byte(alias)))) + quoteIt
	case strings.Contains(message, "alphabetic or numeric"):
		message += quoteIt
	case strings.Contains(message, "cannot start any token"):
		if !strings.HasPrefix(message, "line ") {
			message = "line 1: " + message
		}
		message += "; indent with spaces, not tabs, and quote text that starts with punctuation"
	}
	return errors.New(message)
}

func lineAt(content []byte, offset int) int {
	return 1 + bytes.Count(content[:max(offset, 0)], []byte("\n"))
}

// refuseAliases keeps the work proportional to the file, and each rule where it applies.
func refuseAliases(node *yaml.Node) error {
	if node.Kind == yaml.AliasNode {
		return errorAt(node, "YAML aliases are not supported; write the value out")
	}
	for _, child := range node.Content {
		if err := refuseAliases(child); err != nil {
			return err
		}
	}
	return nil
}

func errorAt(node *yaml.Node, format string, arguments ...any) error {
	return fmt.Errorf("line %d: %s", node.Line, fmt.Sprintf(format, arguments...))
}

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null" }

// mapping returns a node's values by key, refusing unknown and repeated keys.
func mapping(node *yaml.Node, keys ...string) (map[string]*yaml.Node, error) {
	expected := strings.Join(keys, ", ")
	if node.Kind != yaml.MappingNode {
		return nil, errorAt(node, "expected a mapping with the keys: %s", expected)
	}
	fields := map[string]*yaml.Node{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		if !slices.Contains(keys, key.Value) {
			return nil, errorAt(key, "unknown key %.40q; the keys here are: %s", key.Value, expected)
		}
		if fields[key.Value] != nil {
			return nil, errorAt(key, "duplicate key %q", key.Value)
		}
		fields[key.Value] = value
	}
	return fields, nil
}

// items returns the entries of a list. A lone value is a list of one.
func items(node *yaml.Node) []*yaml.Node {
	switch {
	case node == nil || isNull(node):
		return nil
	case node.Kind == yaml.SequenceNode:
		return node.Content
	default:
		return []*yaml.Node{node}
	}
}

// scalar parses a node's text, and adds the line to any error.
func scalar[T any](node *yaml.Node, parse func(string) (T, error)) (parsed T, err error) {
	if node.Kind == yaml.MappingNode {
		return parsed, errorAt(node, "expected text, not a mapping; leave out the space after the colon")
	}
	if node.Kind != yaml.ScalarNode {
		return parsed, errorAt(node, "expected text, not a list")
	}
	if parsed, err = parse(node.Value); err != nil {
		return parsed, errorAt(node, "%v", err)
	}
	return parsed, nil
}
