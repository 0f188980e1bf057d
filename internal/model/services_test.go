package model_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/kv"
)

func TestServices(t *testing.T) {
	t.Parallel()
	type (
		request = contract.PutServiceRequest
		change  = func(*model.Services) error
	)
	early := time.UnixMilli(0)
	put := func(r request) change { return func(s *model.Services) error { return s.Put(r, early) } }
	remove := func(name string) change { return func(s *model.Services) error { return s.Delete(name, early) } }
	restart := func(version int64) change {
		return func(s *model.Services) error { return s.Restart(model.Service{Name: "web", Version: version}, early) }
	}
	const unchanged = "unchanged 2 db@1 web@2"
	for name, c := range map[string]struct {
		change change
		want   string
	}{
		"the same definition":   {put(request{Name: "web", Command: "serve", Port: 80, Env: map[string]string{}}), unchanged},
		"a restart":             {put(request{Name: "web", Command: "serve", Port: 80, Restart: true}), "3 db@1 web@3"},
		"another command":       {put(request{Name: "web", Command: "other", Port: 80}), "3 db@1 web@3"},
		"another directory":     {put(request{Name: "web", Command: "serve", Port: 80, Cwd: "app"}), "3 db@1 web@3"},
		"another variable":      {put(request{Name: "web", Command: "serve", Port: 80, Env: map[string]string{"A": ""}}), "3 db@1 web@3"},
		"another port":          {put(request{Name: "web", Command: "serve", Port: 81}), "3 db@1 web@3"},
		"a second without port": {put(request{Name: "queue", Command: "work"}), "3 db@1 queue@3 web@2"},
		"a port that is taken":  {put(request{Name: "db", Command: "store", Port: 80}), "failed_precondition 2 db@1 web@2"},
		"a delete":              {remove("db"), "3 web@2"},
		"a delete of nothing":   {remove("other"), unchanged},
		"a failing version":     {restart(2), "3 db@1 web@3"},
		"a replaced version":    {restart(1), unchanged},
		"a record from a backup": {
			func(s *model.Services) error { return s.Delete("db", time.UnixMilli(5000)) }, "5000 web@2",
		},
	} {
		var record model.Services
		testkit.Must(t, record.Put(request{Name: "db", Command: "store"}, early))
		testkit.Must(t, record.Put(request{Name: "web", Command: "serve", Port: 80}, early))
		var got string
		if err := c.change(&record); errors.Is(err, kv.ErrUnchanged) {
			got = "unchanged "
		} else if err != nil {
			got = string(contract.CodeOf(err)) + " "
		}
		got += fmt.Sprint(record.Revision)
		for _, service := range record.All {
			got += fmt.Sprint(" ", service.Name, "@", service.Version)
		}
		testkit.Equal(t, name, got, c.want)
	}

	for command, fitting := range map[string]int{"true": contract.MaxServices, strings.Repeat("\x01", contract.MaxServiceBytes): 9} {
		var record model.Services
		for i := range fitting {
			testkit.Must(t, record.Put(request{Name: fmt.Sprint(i), Command: command}, early))
		}
		testkit.Refused(t, record.Put(request{Name: "more", Command: command}, early), contract.FailedPrecondition)
		testkit.Must(t, record.Put(request{Name: "0", Command: "replaced"}, early))
	}
}
