package redact

import (
	"fmt"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Request masks what an agent has put in a request, as the request's event in the log is masked. It renews the digest.
func (m *Masker) Request(request contract.InteractionRequest) (contract.InteractionRequest, error) {
	if m == nil {
		return request, nil
	}
	request.Title, request.Body = m.Text(request.Title), m.Text(request.Body)
	if s := request.Subject; s != nil {
		request.Subject = &contract.InteractionSubject{
			Type: s.Type, ToolName: m.Text(s.ToolName), Input: m.encoded(s.Input, "", nil),
			Command: m.Text(s.Command), Path: m.Text(s.Path), Preview: m.Text(s.Preview), URI: m.Text(s.URI),
		}
	}
	// The rules for the log say which members of the answer's description are masked.
	type specHolder struct {
		AnswerSpec contract.AnswerSpec `json:"answerSpec"`
	}
	var masked specHolder
	encoded := m.encoded(jsonx.MustMarshal(specHolder{request.AnswerSpec}), "request.", structuralMembers)
	if err := jsonx.Unmarshal(encoded, &masked); err != nil {
		return contract.InteractionRequest{}, fmt.Errorf("mask a request: %w", err)
	}
	request.AnswerSpec = masked.AnswerSpec
	return request.WithDigest(), nil
}
