package conformance

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// formIsAnswered checks a question or a plan: an answer that does not fit leaves it open, and one that fits ends it.
// It checks nothing if there is no prompt.
func (s interactionChecks) formIsAnswered(ctx context.Context, kind, prompt string) error {
	if prompt == "" {
		return nil
	}
	q, err := s.raise(ctx, kind, prompt)
	if err != nil {
		return err
	}
	if err := errors.Join(
		expect(q.WithDigest().RequestDigest == q.RequestDigest, "the digest of a %s is not that of its members", kind),
		expect(kind != contract.InteractionPlan || q.Body != "", "a plan has no body"),
	); err != nil {
		return err
	}
	fitting := fittingAnswer(q.InteractionRequest)
	data, _ := jsonx.Parse(fitting.Data)
	for _, field := range q.AnswerSpec.Fields {
		misfit := contract.InteractionResponse{ID: q.ID, Outcome: contract.OutcomeAccepted}
		misfit.Data = jsonx.Value{Kind: jsonx.Object, Members: data.Members}.With(field.Name, jsonx.NewObject()).JSON()
		if err := q.send(ctx, "an object in a "+kind, misfit, contract.RespondInvalid); err != nil {
			return err
		}
	}
	if err := q.send(ctx, "a fitting one to a "+kind, fitting, contract.RespondAccepted); err != nil {
		return err
	}
	var end contract.InteractionEnd
	_, err = read(ctx, s.Mesh, q.Binding.RunID, "", func(log transcript) bool {
		end, _ = log[len(log)-1].InteractionEnd()
		return end.ID == q.ID
	})
	if err != nil {
		return err
	}
	return expect(end.Response != nil && end.Response.Outcome == fitting.Outcome, "the log does not have the answer to a %s", kind)
}

func (q question) send(ctx context.Context, operationID string, response contract.InteractionResponse, want contract.RespondStatus) error {
	return q.answer(ctx, operationID, "", want, func(_ *contract.InteractionBinding, sent *contract.InteractionResponse) {
		*sent = response
	})
}

// fittingAnswer fills in a request's required fields. It declines if that fails, as it may for a field with a pattern.
func fittingAnswer(request contract.InteractionRequest) contract.InteractionResponse {
	data := jsonx.NewObject()
	for _, field := range request.AnswerSpec.Fields {
		if field.Required {
			data = data.With(field.Name, valueFor(field))
		}
	}
	response := contract.InteractionResponse{ID: request.ID, Outcome: contract.OutcomeAccepted, Data: data.JSON()}
	if request.CheckResponse(response) != nil {
		return contract.InteractionResponse{ID: request.ID, Outcome: contract.OutcomeDeclined}
	}
	return response
}

func valueFor(field contract.AnswerField) jsonx.Value {
	switch {
	case field.Type == contract.FieldBoolean:
		return jsonx.Value{Kind: jsonx.Bool, Text: "true"}
	case field.Type == contract.FieldNumber && field.Min != nil:
		return jsonx.Value{Kind: jsonx.Number, Text: strconv.FormatFloat(*field.Min, 'g', -1, 64)}
	case field.Type == contract.FieldNumber:
		return jsonx.Value{Kind: jsonx.Number, Text: "0"}
	case len(field.Options) > 0:
		return jsonx.Value{Kind: jsonx.Array, Items: []jsonx.Value{jsonx.NewString(field.Options[0].Value)}}
	default:
		return jsonx.NewString(strings.Repeat("x", max(field.MinLength, 1)))
	}
}
