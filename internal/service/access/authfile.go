package access

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/leasedhq/leased/internal/wire"
)

type principal struct {
	name    string
	allowed map[Permission][]pattern
}

// principals is a parsed auth file.
type principals map[proof]*principal

type authFileParser struct {
	// hasClientCA says whether a client certificate can be verified at all.
	hasClientCA bool
	principals  principals
	nameLines   map[string]int
}

// parseAuthFile reads an auth file. Its errors give the line.
func parseAuthFile(content []byte, hasClientCA bool) (principals, error) {
	root, err := parseYAML(content)
	if err != nil {
		return nil, err
	}
	fields, err := mapping(root, "principals")
	if err != nil {
		return nil, err
	}
	if fields["principals"] == nil {
		return nil, errorAt(root, `"principals" is missing`)
	}
	parser := authFileParser{hasClientCA: hasClientCA, principals: principals{}, nameLines: map[string]int{}}
	for _, entry := range items(fields["principals"]) {
		if err := parser.addPrincipal(entry); err != nil {
			return nil, err
		}
	}
	return parser.principals, nil
}

func (p *authFileParser) addPrincipal(entry *yaml.Node) error {
	fields, err := mapping(entry, "name", "credentials", "certificates", "allow")
	if err != nil {
		return err
	}
	if fields["name"] == nil {
		return errorAt(entry, `a principal needs a "name"`)
	}
	added := &principal{allowed: map[Permission][]pattern{}}
	if added.name, err = scalar(fields["name"], p.parseName); err != nil {
		return err
	}
	p.nameLines[added.name] = fields["name"].Line

	credentials, certificates := items(fields["credentials"]), items(fields["certificates"])
	if len(credentials)+len(certificates) == 0 {
		return errorAt(entry, `principal %q needs "credentials" or "certificates"`, added.name)
	}
	if len(certificates) > 0 && !p.hasClientCA {
		return errorAt(certificates[0], "certificates can be checked only if leased is started with --tls-client-ca")
	}
	if err := p.addProofs(added, credentials, parseHash); err != nil {
		return err
	}
	if err := p.addProofs(added, certificates, parseIdentity); err != nil {
		return err
	}
	for _, rule := range items(fields["allow"]) {
		if err := added.addRule(rule); err != nil {
			return err
		}
	}
	return nil
}

func (p *authFileParser) parseName(name string) (string, error) {
	if broken := wire.FromError(wire.CheckName(name)); broken != nil {
		return "", errors.New(broken.Message)
	}
	if line, taken := p.nameLines[name]; taken {
		return "", fmt.Errorf("duplicate principal %q, first on line %d", name, line)
	}
	return name, nil
}

func (p *authFileParser) addProofs(owner *principal, nodes []*yaml.Node, parse func(string) (proof, error)) error {
	for _, node := range nodes {
		parsed, err := scalar(node, parse)
		if err != nil {
			return err
		}
		if other := p.principals[parsed]; other != nil {
			return errorAt(node, "this already identifies principal %q", other.name)
		}
		p.principals[parsed] = owner
	}
	return nil
}

func (p *principal) addRule(rule *yaml.Node) error {
	fields, err := mapping(rule, "leases", "permissions")
	if err != nil {
		return err
	}
	leases, permissions := items(fields["leases"]), items(fields["permissions"])
	if len(leases) == 0 || len(permissions) == 0 {
		return errorAt(rule, `a rule needs both "leases" and "permissions"`)
	}
	patterns := make([]pattern, len(leases))
	for index, node := range leases {
		if patterns[index], err = scalar(node, parseLeasePattern); err != nil {
			return err
		}
	}
	for _, node := range permissions {
		permission, err := scalar(node, parsePermission)
		if err != nil {
			return err
		}
		p.allowed[permission] = append(p.allowed[permission], patterns...)
	}
	return nil
}

func parseLeasePattern(text string) (pattern, error) {
	parsed, err := parsePattern(text)
	if err != nil {
		return pattern{}, fmt.Errorf("the lease pattern %w", err)
	}
	return parsed, nil
}

func parsePermission(text string) (Permission, error) {
	if !slices.Contains([]Permission{Read, Hold, Write, Admin}, Permission(text)) {
		if strings.Contains(text, ",") {
			return "", errors.New("several permissions go in a list, such as [read, hold]")
		}
		return "", fmt.Errorf("unknown permission %q; the permissions are read, hold, write and admin", text)
	}
	return Permission(text), nil
}
