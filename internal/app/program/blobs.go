package program

import (
	"github.com/spf13/pflag"

	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
)

// BlobFlags defines the flags that say where snapshots are kept.
func BlobFlags(flags *pflag.FlagSet, into *blob.Config) {
	flags.StringVar(&into.URL, "blob-url", "",
		"keep snapshots in an S3-compatible store, as in s3://bucket/prefix?region=eu-west-1&endpoint=https://host, "+
			"with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; the same for all coordinators and workers (default: in JetStream)")
	flags.Int64Var(&into.MaxBytes, "blob-max-bytes", 0,
		"the most that snapshots may take in JetStream; the same for all workers "+
			"(default: 10 GiB, or half of NATS's store if that is less)")
}
