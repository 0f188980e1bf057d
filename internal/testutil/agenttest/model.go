package agenttest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
)

// callModel obeys the verb call. It speaks Anthropic's API.
func (a *agent) callModel(ctx context.Context, argument string) error {
	times, err := strconv.Atoi(argument)
	for ; times > 0 && err == nil; times-- {
		var status int
		if status, err = post(ctx); err == nil {
			err = a.say(ctx, fmt.Sprint(status, " "))
		}
	}
	return err
}

func post(ctx context.Context) (status int, _ error) {
	body := strings.NewReader(fmt.Sprintf(`{"model":%q,"stream":true}`, os.Getenv("AGENTMESH_MODEL")))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, os.Getenv("AGENTMESH_MODEL_URL")+"/messages", body)
	if err != nil {
		return 0, err
	}
	request.Header.Set("X-Api-Key", os.Getenv("AGENTMESH_MODEL_KEY"))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode == http.StatusPaymentRequired {
		return 0, errors.New(string(reply))
	}
	return response.StatusCode, err
}
