package client_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
)

// Run this twice, or kill it halfway: there is one sandbox, and the tests run once.
func Example() {
	ctx := context.Background()
	mesh, err := client.New(client.Config{URL: os.Getenv("AGENTMESH_URL")})
	if err != nil {
		log.Fatal(err)
	}
	defer mesh.Close()

	created, err := mesh.Create(ctx, contract.CreateRequest{Input: contract.CreateInput{IdempotencyKey: "job-42"}})
	if err != nil {
		log.Panic(err)
	}
	for event, err := range mesh.Stream(ctx, created.Environment.ID, contract.TurnInput{TurnID: "tests", Prompt: "make test"}) {
		if err != nil {
			log.Panic(err)
		}
		fmt.Print(event.Text())
	}
}
