package generate

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const refPrefix = "#/components/schemas/"

// schema is JSON Schema, within what both OpenAPI 3.0 and AsyncAPI 3.0 take.
type schema struct {
	Ref         string     `json:"$ref,omitzero"`
	Description string     `json:"description,omitzero"`
	Type        string     `json:"type,omitzero"`
	Format      string     `json:"format,omitzero"`
	Pattern     string     `json:"pattern,omitzero"`
	Enum        []string   `json:"enum,omitzero"`
	Minimum     *float64   `json:"minimum,omitzero"`
	Maximum     *float64   `json:"maximum,omitzero"`
	MinLength   *float64   `json:"minLength,omitzero"`
	MaxLength   *float64   `json:"maxLength,omitzero"`
	Required    []string   `json:"required,omitzero"`
	Properties  properties `json:"properties,omitzero"`
	Values      *schema    `json:"additionalProperties,omitzero"`
	Items       *schema    `json:"items,omitzero"`
	OneOf       []*schema  `json:"oneOf,omitzero"`
	AllOf       []*schema  `json:"allOf,omitzero"`
	AnyOf       []*schema  `json:"anyOf,omitzero"`
	Not         *schema    `json:"not,omitzero"`

	Discriminator *discriminator `json:"discriminator,omitzero"`
}

type property struct {
	name string
	*schema
}

// properties keep the order of their struct.
type properties []property

func (p properties) MarshalJSON() ([]byte, error) {
	var members []string
	for _, each := range p {
		members = append(members, string(jsonx.MustMarshal(each.name))+":"+string(jsonx.MustMarshal(each.schema)))
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

func ref(name string) *schema { return &schema{Ref: refPrefix + name} }

func text() *schema { return &schema{Type: "string"} }

func constant(value string) *schema { return &schema{Type: "string", Enum: []string{value}} }

// object has the given properties. A name that ends in "?" is optional.
func object(members ...property) *schema {
	s := &schema{Type: "object"}
	for _, member := range members {
		name, optional := strings.CutSuffix(member.name, "?")
		s.Properties = append(s.Properties, property{name, member.schema})
		if !optional {
			s.Required = append(s.Required, name)
		}
	}
	return s
}

// passedThrough gives the types of the members that Go keeps as raw JSON. Any other is a free-form object.
var passedThrough = map[string]reflect.Type{
	"EventPage.Events":                       reflect.TypeFor[[]contract.Event](),
	"ListEventsReply.Events":                 reflect.TypeFor[[]events.Envelope](),
	"PutProfileRequest.Profile":              reflect.TypeFor[contract.Profile](),
	"StoredProfile.Profile":                  reflect.TypeFor[contract.Profile](),
	"ValidateProfileRequest.Profile":         reflect.TypeFor[contract.ProfileRef](),
	"ValidateProfileReply.NormalizedProfile": reflect.TypeFor[contract.Profile](),
	"CheckProfileRequest.Profile":            reflect.TypeFor[contract.ProfileRef](),
	"CheckProfileRequest.BaselineProfile":    reflect.TypeFor[contract.ProfileRef](),
	"VerifyRequest.Request":                  reflect.TypeFor[contract.ConfidentialRequest](),
	"VerifyRequest.Environment":              reflect.TypeFor[contract.Fork](),
	"BackendEvent.Event":                     reflect.TypeFor[any](),
	"AnswerField.Default":                    reflect.TypeFor[any](),
}

// renamed gives other names to the types whose own names JavaScript already uses.
var renamed = map[string]string{"Error": "ErrorInfo", "Envelope": "CloudEvent"}

// API is the schemas of all operations.
type API struct {
	source
	schemas map[string]*schema
}

// Load describes the operations, with the comments in the source under a checkout's root.
func Load(root string) (*API, error) {
	source, err := readSource(root+"/contract", root+"/events")
	api := &API{source, map[string]*schema{}}
	for _, op := range events.Operations() {
		api.of(op.Request, jsonx.Constraints{})
		api.of(op.Reply, jsonx.Constraints{})
	}
	// No operation has these two, but the bridge's routes do.
	api.of(reflect.TypeFor[contract.ListAttachmentsReply](), jsonx.Constraints{})
	api.of(reflect.TypeFor[contract.ErrorBody](), jsonx.Constraints{})
	return api, err
}

func (a *API) of(t reflect.Type, is jsonx.Constraints) *schema {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return a.of(t.Elem(), is)
	case kind == reflect.Interface:
		return &schema{}
	case t == reflect.TypeFor[json.RawMessage]():
		return &schema{Type: "object", Values: &schema{}}
	case t == reflect.TypeFor[time.Time]():
		return &schema{Type: "string", Format: "date-time"}
	case t == reflect.TypeFor[contract.Event]():
		return a.turnEvent()
	case t == reflect.TypeFor[events.Envelope]():
		return a.lifecycleEvent()
	case t == reflect.TypeFor[contract.UpdatedPart]():
		return a.updatedPart()
	case kind == reflect.Slice:
		return &schema{Type: "array", Items: a.of(t.Elem(), is)}
	case kind == reflect.Map:
		return &schema{Type: "object", Values: a.of(t.Elem(), is)}
	case kind == reflect.Struct:
		return a.named(t, a.ofStruct)
	case kind == reflect.Bool:
		return &schema{Type: "boolean"}
	case kind == reflect.Float64:
		return &schema{Type: "number", Minimum: is.Min, Maximum: is.Max}
	case kind != reflect.String:
		return &schema{Type: "integer", Minimum: is.Min, Maximum: is.Max}
	case len(a.constants[t.Name()]) > 0 && (is.OneOf == nil || len(is.OneOf) == len(a.constants[t.Name()])):
		return a.named(t, func(t reflect.Type) *schema { return &schema{Type: "string", Enum: a.constants[t.Name()]} })
	case is.ID:
		return &schema{Type: "string", MinLength: new(1.0), MaxLength: new(512.0)}
	case is.Digest:
		return &schema{Type: "string", Pattern: "^sha256:[0-9a-f]{64}$"}
	default:
		return &schema{Type: "string", Enum: is.OneOf, MinLength: is.Min, MaxLength: is.Max}
	}
}

// baseName is a type's name without its type argument.
func baseName(t reflect.Type) string {
	name, _, _ := strings.Cut(t.Name(), "[")
	return name
}

// nameOf returns a type's name in the documents. For example, Observed[Usage] is ObservedUsage.
func nameOf(t reflect.Type) string {
	if name := t.Name(); name != baseName(t) {
		return baseName(t) + name[strings.LastIndexByte(name, '.')+1:len(name)-1]
	}
	return cmp.Or(renamed[t.Name()], t.Name())
}

func (a *API) named(t reflect.Type, describe func(reflect.Type) *schema) *schema {
	if name := nameOf(t); a.schemas[name] == nil {
		a.schemas[name] = &schema{} // For a type that holds itself.
		a.schemas[name] = describe(t)
		a.schemas[name].Description = a.comments[baseName(t)]
	}
	return ref(nameOf(t))
}

func (a *API) ofStruct(t reflect.Type) *schema {
	members, variants := a.membersOf(t)
	if variants != nil {
		return &schema{OneOf: variants}
	}
	return object(members...)
}

func (a *API) membersOf(t reflect.Type) (members []property, variants []*schema) {
	for field := range t.Fields() {
		is, path := jsonx.ConstraintsOf(field), baseName(t)+"."+field.Name
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && !is.Variant {
			if field.Anonymous { // JSON has the members of an embedded struct in its place.
				embedded, _ := a.membersOf(field.Type)
				members = append(members, embedded...)
			}
			continue
		}
		s := a.of(cmp.Or(passedThrough[path], field.Type), is)
		if is.Variant {
			variants = append(variants, s)
			continue
		}
		if comment := a.comments[path]; comment != "" {
			if s.Ref != "" { // A reference may have nothing beside it.
				s = &schema{AllOf: []*schema{s}}
			}
			s.Description = strings.Replace(comment, field.Name+" ", name+" ", 1)
		}
		if options == "omitzero" {
			name += "?"
		}
		members = append(members, property{name, s})
	}
	return members, variants
}
