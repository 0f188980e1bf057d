package cli

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/agentmesh/agentmesh/contract"
)

const maxScenarioFileBytes = 256 << 20

// parseScenarios reads a JSON array of scenarios, an object with only such an array as "scenarios", or JSON Lines.
func parseScenarios(content []byte) (scenarios []json.RawMessage, digests []string, _ error) {
	if bytes.IndexByte(content, 0) >= 0 { // As in UTF-16.
		return nil, nil, contract.Errorf(contract.InvalidArgument, "the scenarios are not UTF-8 text; save them as UTF-8")
	}
	content = bytes.TrimPrefix(content, []byte("\xef\xbb\xbf"))
	values := json.NewDecoder(bytes.NewReader(content))
	for {
		rest := bytes.TrimLeft(content[values.InputOffset():], " \t\r\n")
		if len(rest) == 0 {
			break
		}
		var value json.RawMessage
		if err := values.Decode(&value); err != nil {
			line := 1 + bytes.Count(content[:len(content)-len(rest)], []byte("\n"))
			return nil, nil, contract.Errorf(contract.InvalidArgument,
				"the value that begins on line %d is not valid JSON: %v", line, err)
		}
		scenarios = append(scenarios, value)
	}
	if len(scenarios) == 0 {
		return nil, nil, contract.Errorf(contract.InvalidArgument,
			"there are no scenarios; for a set that is meant to be empty, give []")
	}
	if len(scenarios) == 1 {
		only := scenarios[0]
		var wrapper map[string]json.RawMessage
		if json.Unmarshal(only, &wrapper) == nil && len(wrapper) == 1 && bytes.HasPrefix(wrapper["scenarios"], []byte("[")) {
			only = wrapper["scenarios"]
		}
		if only[0] == '[' {
			scenarios = nil
			_ = json.Unmarshal(only, &scenarios) // It has just been read as an array.
		}
	}
	for i, scenario := range scenarios {
		digest, err := contract.ScenarioDigest(scenario)
		if err != nil {
			return nil, nil, fmt.Errorf("scenario %d: %w", i+1, err)
		}
		digests = append(digests, digest)
	}
	return scenarios, digests, nil
}

func (c heldOutCommands) readScenarios(path string) (scenarios []json.RawMessage, digests []string, _ error) {
	content, err := c.ui.readInput(path, maxScenarioFileBytes)
	if err != nil {
		return nil, nil, err
	}
	return parseScenarios(content)
}
