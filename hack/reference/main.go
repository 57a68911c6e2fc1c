// Command reference prints the policy reference, from the CRD that the types generate.
package main

import (
	"fmt"
	"log"
	"maps"
	"slices"
	"strings"

	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/limiter-operator/limiter/config/crd"
)

type schema = apiextensions.JSONSchemaProps

// titles name the objects by a field that holds them. A shape that stands in several places is printed once.
var titles = map[string]string{
	"spec": "Spec", "targetRefs": "Target", "clientIP": "Client address", "jwt": "JWT", "response": "Response",
	"exempt": "Match", "match": "Match", "limits": "Limit", "rules": "Rule", "key": "Key part", "caller": "Key part",
	"cost": "Cost", "lockout": "Lockout", "overrides": "Override", "idempotency": "Idempotency",
	"Response.headers": "Response header", "Match.headers": "Header match",
	"status": "Status", "proxies": "Proxies", "lockouts": "Listed lockout",
}

type section struct {
	title string
	schema
}

func main() {
	var definition apiextensions.CustomResourceDefinition
	if err := yaml.Unmarshal(crd.YAML, &definition); err != nil {
		log.Fatal(err)
	}
	root := definition.Spec.Versions[0].Schema.OpenAPIV3Schema
	fmt.Print("<!-- Generated from api/v1 by make generate. DO NOT EDIT. -->\n\n# Policy reference\n\n",
		"`apiVersion: limiter.dev/v1`, `kind: RateLimitPolicy`, short name `rlp`. `kubectl explain rlp.spec` prints the same.\n",
		"[Concepts](concepts.md) tells how the fields work together.\n")
	for _, top := range []string{"spec", "status"} {
		for queue := []section{{titles[top], root.Properties[top]}}; len(queue) > 0; queue = queue[1:] {
			queue = append(queue, queue[0].print()...)
		}
	}
}

var met = map[string]bool{}

func oneLine(text string) string {
	return strings.NewReplacer("\n", " ", "|", `\|`, "*", `\*`).Replace(text)
}

// print gives the sections that it is the first to link to.
func (s section) print() (linked []section) {
	fmt.Printf("\n## %s\n\n| Field | Type | Meaning |\n| --- | --- | --- |\n", s.title)
	names := slices.Sorted(maps.Keys(s.Properties))
	optional := slices.DeleteFunc(names, func(name string) bool { return slices.Contains(s.Required, name) })
	for _, name := range slices.Concat(s.Required, optional) {
		field := s.Properties[name]
		item := field
		if field.Items != nil {
			item = *field.Items.Schema
		}
		kind, title := kindOf(item), titles[name]+titles[s.title+"."+name]
		if title != "" && item.Type == "object" {
			if kind = fmt.Sprintf("[%s](#%s)", title, strings.ReplaceAll(strings.ToLower(title), " ", "-")); !met[title] {
				met[title], linked = true, append(linked, section{title, item})
			}
		}
		if field.MaxItems != nil {
			kind = fmt.Sprintf("up to %d of %s", *field.MaxItems, kind)
		}
		if slices.Contains(s.Required, name) {
			kind += ", required"
		}
		fmt.Printf("| `%s` | %s | %s |\n", name, kind, oneLine(field.Description))
	}
	if len(s.XValidations) > 0 {
		fmt.Println()
	}
	for _, rule := range s.XValidations {
		fmt.Printf("- %s\n", oneLine(rule.Message))
	}
	return linked
}

func kindOf(s schema) string {
	switch {
	case len(s.Enum) > 0:
		var values []string
		for _, v := range s.Enum {
			values = append(values, "`"+string(v.Raw)+"`")
		}
		return strings.NewReplacer("`\"\"`", "`\"\"`", `"`, "").Replace(strings.Join(values, ", "))
	case s.XIntOrString:
		return "number or text"
	case s.Minimum != nil && s.Maximum != nil:
		return fmt.Sprintf("%.0f to %.0f", *s.Minimum, *s.Maximum)
	case s.Type == "string" && len(s.XValidations) > 0:
		return "duration"
	case s.Format == "date-time":
		return "time"
	case s.Type == "string":
		return "text"
	default:
		return s.Type
	}
}
