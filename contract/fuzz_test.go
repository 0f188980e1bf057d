package contract_test

import (
	"reflect"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// A request is refused with a code, or else means the same when it is written out again.
func FuzzRequests(f *testing.F) {
	f.Add([]byte(`{"input":{"idempotencyKey":"k","env":{"A":"b"},"secrets":["S"],"egress":{"mode":"strict","allowDomains":["a.b"]},
		"profile":{"tools":{"a":true}}}}`))
	f.Add([]byte(`{"environmentId":"e","turn":{"parts":[{"type":"text","text":"é"}],
		"providerOptions":{"backend":{"model":{"apiKey":"k"}}}}}`))
	f.Add([]byte(`{"name":"p","profile":{"permissions":{"bash":{"*":"ask"}}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		create, createErr := contract.ParseCreate(data)
		_, turnErr := contract.ParseStartTurn(data)
		_, putErr := contract.ParsePutProfile(data)
		_, validateErr := contract.ParseValidateProfile(data)
		errs := []error{createErr, turnErr, putErr, validateErr}
		for _, op := range events.Operations() {
			errs = append(errs, contract.Decode(data, reflect.New(op.Request).Interface()))
		}
		for _, err := range errs {
			if err != nil && contract.CodeOf(err) == "" {
				t.Errorf("an untyped refusal: %v", err)
			}
		}
		if document, _ := jsonx.Parse(data); createErr == nil {
			again, err := contract.ParseCreate(document.Canonical())
			if err != nil || again.RequestDigest != create.RequestDigest || len(again.Identity.Differing(create.Identity)) > 0 {
				t.Errorf("the canonical form is another request: %v", err)
			}
		}
	})
}

func FuzzParseEventID(f *testing.F) {
	f.Add("abc:12")
	f.Add("a:b:01")
	f.Fuzz(func(t *testing.T, id string) {
		if tag, n, ok := contract.ParseEventID(id); ok && (n == 0 || contract.EventID(tag, n) != id) {
			t.Errorf("%q is read as %q and %d", id, tag, n)
		}
	})
}
