package blob_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func mustBe(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

// checkContract checks what [blob.Store] promises.
func checkContract(t *testing.T, store blob.Store) {
	ctx, data := testkit.Context(t), make([]byte, 1_200_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for name, size := range map[string]int{"one/a-1": len(data), "one/a-10": 1, "one1/a-1": 2} {
		testkit.Must(t, store.Put(ctx, name, data[:size]))
	}
	testkit.Must(t, store.Put(ctx, "one/a-1", data)) // As after a lost reply.
	for _, span := range [][2]int{{0, len(data)}, {0, 1}, {262_143, 262_145}, {262_144, 524_288}, {len(data) - 1, len(data)}} {
		got := make([]byte, span[1]-span[0])
		testkit.Must(t, store.Get(ctx, "one/a-1", int64(span[0]), got))
		testkit.Equal(t, fmt.Sprint("the bytes ", span), bytes.Equal(got, data[span[0]:span[1]]), true)
	}
	mustBe(t, store.Get(ctx, "one/a-1", int64(len(data))-1, make([]byte, 2)), blob.ErrMissing)
	mustBe(t, store.Get(ctx, "one/a-1", int64(len(data))+5, make([]byte, 2)), blob.ErrMissing)
	list := func(folder string) []string {
		names, err := store.List(ctx, folder)
		testkit.Must(t, err)
		return slices.Sorted(slices.Values(names))
	}
	testkit.Equal(t, "the folder", list("one"), []string{"one/a-1", "one/a-10"})
	testkit.Equal(t, "another folder", list("none"), nil)
	testkit.Must(t, errors.Join(store.Delete(ctx, "one/a-1"), store.Delete(ctx, "one/a-1")))
	testkit.Equal(t, "the folder after a delete", list("one"), []string{"one/a-10"})
	mustBe(t, store.Get(ctx, "one/never-1", 0, make([]byte, 1)), blob.ErrMissing)
}

func openJetStream(t *testing.T, js jetstream.JetStream, replicas int, maxBytes int64) blob.Store {
	space, err := jsio.WatchSpace(js.Conn())
	testkit.Must(t, err)
	t.Cleanup(space.Close)
	store, err := blob.Open(testkit.Context(t), blob.Config{MaxBytes: maxBytes}, js, space, replicas)
	testkit.Must(t, err)
	return store
}

func TestJetStream(t *testing.T) {
	t.Parallel()
	natstest.OnEachTopology(t, func(t *testing.T, cluster *natstest.Cluster) {
		ctx, js := testkit.Context(t), cluster.JetStream(t)
		store := openJetStream(t, js, cluster.Replicas(), 3_000_000)
		checkContract(t, store)

		testkit.Must(t, store.Put(ctx, "full/a-0", make([]byte, 2_000_000)))
		err := store.Put(ctx, "full/a-1", make([]byte, 2_000_000))
		mustBe(t, err, blob.ErrFull)
		testkit.Contains(t, "the refusal", err.Error(), "--blob-max-bytes")
		testkit.Must(t, store.Delete(ctx, "full/a-0"))
		testkit.Must(t, store.Put(ctx, "full/a-1", make([]byte, 2_000_000)))

		for size, want := range map[int64]bool{1 << 20: true, 1 << 60: false} {
			has, err := jsio.HasCapacity(ctx, js, cluster.Replicas(), size)
			testkit.Must(t, err)
			testkit.Equal(t, fmt.Sprint("capacity for ", size), has, want)
		}
	})
}

func TestBlobsLeaveHalfOfASmallStoreToTheRest(t *testing.T) {
	t.Parallel()
	ctx := testkit.Context(t)
	js := natstest.Start(t, 1, func(c *natsconf.Config) { c.MaxStoreBytes = 45 << 20 }).JetStream(t)
	store, pack := openJetStream(t, js, 1, 0), make([]byte, 2<<20)
	for i := range 11 {
		testkit.Must(t, store.Put(ctx, fmt.Sprint("full/a-", i), pack))
	}
	mustBe(t, store.Put(ctx, "full/a-11", pack), blob.ErrFull)
	account, err := js.AccountInfo(ctx)
	testkit.Must(t, err)
	testkit.Equal(t, "streams", account.Streams, 1)
}

func variables(values map[string]string) func(string) string {
	return func(name string) string { return values[name] }
}

func TestParseS3(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"s3://bucket":                                   "s3://bucket us-east-1",
		"s3://bucket/a/b/?region=auto":                  "s3://bucket/a/b auto",
		"s3://bucket/?endpoint=http://Example.test:81/": "s3://bucket?endpoint=http://example.test:81 us-east-1",
	} {
		config, err := blob.ParseS3(text, variables(nil))
		testkit.Must(t, err)
		testkit.Equal(t, text, config.String()+" "+config.Region, want)
	}
	defaults := map[string]string{"AWS_ENDPOINT_URL": "https://example.test\r", "AWS_REGION": "r"}
	config, err := blob.ParseS3("s3://bucket", variables(defaults))
	testkit.Must(t, err)
	testkit.Equal(t, "from variables", config.String()+" "+config.Region, "s3://bucket?endpoint=https://example.test r")

	for text, want := range map[string]string{
		"https://bucket": "must look like", "bucket": "must look like", "s3://id:hunter2@bucket": "no credentials",
		"s3://id:hunter2/x@bucket": "must look like", "s3://": "bucket's name", "s3://example.test:9000/bucket": "?endpoint=",
		"s3://bucket/a/../b": "prefix", "s3://bucket?secret=hunter2": "only parameters", "s3://bucket?region=a/b": "region",
		"s3://bucket?endpoint=example.test": "endpoint", "s3://bucket?endpoint=http://id:hunter2@example.test": "endpoint",
	} {
		_, err := blob.ParseS3(text, variables(nil))
		testkit.Contains(t, text, fmt.Sprint(err), want)
		testkit.Equal(t, "a secret in the error for "+text, bytes.Contains(fmt.Append(nil, err), []byte("hunter2")), false)
	}
}

func s3At(t *testing.T, endpoint, secret string) blob.Store {
	config, err := blob.ParseS3("s3://snapshots/some/prefix?endpoint="+endpoint,
		variables(map[string]string{"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secret}))
	testkit.Must(t, err)
	store := blob.NewS3(config)
	t.Cleanup(store.Close)
	return store
}

func TestS3Failures(t *testing.T) {
	t.Parallel()
	// serve gives the replies in turn, each a status and a body, and then repeats the last.
	serve := func(replies ...any) (blob.Store, *atomic.Int64) {
		var calls atomic.Int64
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			at := min(2*int(calls.Add(1)-1), len(replies)-2)
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(replies[at].(int))
			fmt.Fprint(w, replies[at+1])
		}))
		t.Cleanup(server.Close)
		return s3At(t, server.URL, "secret"), &calls
	}
	ctx, got := testkit.Context(t), make([]byte, 2)
	for _, each := range []struct {
		status int
		code   string
		want   error
	}{
		{404, "NoSuchKey", blob.ErrMissing}, {404, "NoSuchBucket", blob.ErrRefused}, {403, "AccessDenied", blob.ErrRefused},
		{307, "TemporaryRedirect", blob.ErrRefused}, {507, "XMinioStorageFull", blob.ErrFull}, {403, "QuotaExceeded", blob.ErrFull},
	} {
		store, calls := serve(each.status, "<Error><Code>"+each.code+"</Code></Error>")
		mustBe(t, store.Get(ctx, "a/b", 0, got), each.want)
		testkit.Equal(t, "requests after "+each.code, calls.Load(), 1)
	}

	store, _ := serve(503, "", 200, "a store that ignores ranges")
	testkit.Must(t, store.Get(ctx, "a/b", 2, got))
	testkit.Equal(t, "the bytes", string(got), "st")

	const page = "<ListBucketResult><Contents><Key>some/prefix/%s</Key></Contents>" +
		"<NextContinuationToken>%s</NextContinuationToken></ListBucketResult>"
	store, _ = serve(200, fmt.Sprintf(page, "a/1", "x"), 200, fmt.Sprintf(page, "other/2", "y"), 200, fmt.Sprintf(page, "a/3", ""))
	names, err := store.List(ctx, "a")
	testkit.Must(t, err)
	testkit.Equal(t, "the names on all pages", names, []string{"a/1", "a/3"})

	store, calls := serve(500, "")
	testkit.Refused(t, store.Put(ctx, "a/b", got), contract.Unavailable)
	testkit.Equal(t, "requests", calls.Load(), 5)
	ended, cancel := context.WithCancel(ctx)
	cancel()
	mustBe(t, store.Put(ended, "a/b", got), context.Canceled)
}
