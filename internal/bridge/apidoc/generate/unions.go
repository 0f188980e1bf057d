package generate

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// unknownPrefix begins the name of the schema that takes all the types which a union does not have.
const unknownPrefix = "Unknown"

// discriminator tells a reader of OpenAPI which variant of a union each value of a member stands for.
type discriminator struct {
	Property string            `json:"propertyName"`
	Mapping  map[string]string `json:"mapping"`
}

// orUnknown is a union that stays valid when a later release adds a type.
func orUnknown(union string) *schema {
	return &schema{OneOf: []*schema{ref(union), ref(unknownPrefix + union)}}
}

// addUnion adds a union whose variants differ in their member "type", and a schema with the given members for all other types.
func (a *API) addUnion(name, description string, variants []*schema, members ...property) *schema {
	mapping := map[string]string{}
	for _, variant := range variants {
		for _, value := range a.resolve(variant).member("type").Enum {
			mapping[value] = variant.Ref
		}
	}
	a.schemas[name] = &schema{Description: description, OneOf: variants, Discriminator: &discriminator{"type", mapping}}
	otherType := &schema{Type: "string", Not: &schema{Enum: slices.Sorted(maps.Keys(mapping))}}
	unknown := object(replaced(members, property{"type", otherType})...)
	unknown.Description = "This has a type that " + name + " does not have. A client must go on after it."
	a.schemas[unknownPrefix+name] = unknown
	return orUnknown(name)
}

// addEvents adds a schema for each type of event, with the members of their envelope, and the union of them.
func (a *API) addEvents(name, description string, types []contract.EventType, envelope []property) *schema {
	var variants []*schema
	for _, each := range types {
		data := a.of(each.Data, jsonx.Constraints{})
		variant := eventName(each.Name)
		a.schemas[variant] = object(replaced(envelope, property{"type", constant(each.Name)}, property{"data", data})...)
		variants = append(variants, ref(variant))
	}
	return a.addUnion(name, description, variants, envelope...)
}

func (a *API) turnEvent() *schema {
	envelope, _ := a.membersOf(reflect.TypeFor[contract.Event]())
	id := property{"id", &schema{Type: "string", Description: "id is the cursor from which to resume after this event."}}
	const description = "TurnEvent is an entry of a turn's log. There can be other types, which a client must ignore."
	return a.addEvents("TurnEvent", description, contract.EventTypes(), replaced(envelope, id))
}

func (a *API) lifecycleEvent() *schema {
	t := reflect.TypeFor[events.Envelope]()
	a.named(t, a.ofStruct) // Commands and replies on NATS have it too.
	envelope, _ := a.membersOf(t)
	time := property{"time", &schema{Type: "string", Format: "date-time"}}
	const description = "LifecycleEvent is a change of status, or an agent's request. There can be other types, which a client must ignore."
	return a.addEvents("LifecycleEvent", description, events.ChangeTypes(), replaced(envelope, time))
}

func (a *API) updatedPart() *schema {
	t := reflect.TypeFor[contract.UpdatedPart]()
	_, variants := a.membersOf(t)
	return a.addUnion(t.Name(), a.comments[t.Name()], variants, property{"type", text()})
}

// replaced returns members with others in the place of those that have the same names, whether or not those were optional.
func replaced(members []property, others ...property) []property {
	members = slices.Clone(members)
	for _, other := range others {
		members[slices.IndexFunc(members, func(p property) bool { return strings.TrimSuffix(p.name, "?") == other.name })] = other
	}
	return members
}

// eventName returns the name of the schema for a type of event. For example, agentmesh.env.status.v1 is EnvStatusEvent.
func eventName(eventType string) string {
	return capitalized(strings.TrimSuffix(strings.TrimPrefix(eventType, "agentmesh."), ".v1")) + "Event"
}

// capitalized joins the words of a dotted name, each with a capital.
func capitalized(dotted string) (name string) {
	for word := range strings.SplitSeq(dotted, ".") {
		name += strings.ToUpper(word[:1]) + word[1:]
	}
	return name
}

// resolve returns the schema that s refers to, or else s.
func (a *API) resolve(s *schema) *schema {
	if len(s.AllOf) == 1 {
		s = s.AllOf[0]
	}
	if name, isRef := strings.CutPrefix(s.Ref, refPrefix); isRef {
		return a.schemas[name]
	}
	return s
}

// member returns the schema of an object's member, or nil.
func (s *schema) member(name string) *schema {
	for _, each := range s.Properties {
		if each.name == name {
			return each.schema
		}
	}
	return nil
}
