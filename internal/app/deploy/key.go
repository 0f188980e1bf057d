package deploy

import (
	"context"
	"os"

	"github.com/agentmesh/agentmesh/internal/store"
)

// RotateKey replaces the deployment key. The former key still works until [Deployment.RetireKey]. The new key is on
// disk before it is used, so a rotation that is interrupted is finished by the next.
func (d *Deployment) RotateKey(ctx context.Context, db *store.Store) error {
	const nextFile = keyFile + ".next"
	current, err := d.readOrCreate(keyFile, newSecret)
	if err != nil {
		return err
	}
	next, err := d.readOrCreate(nextFile, newSecret)
	if err != nil {
		return err
	}
	if next != current {
		if err := db.RotateKey(ctx, current, next); err != nil {
			return err
		}
	}
	if err := d.write(keyFile, next+"\n"); err != nil {
		return err
	}
	return os.Remove(d.Path(nextFile))
}

// RetireKey makes the directory's key the only one that opens the store.
func (d *Deployment) RetireKey(ctx context.Context, db *store.Store) error {
	current, err := d.readOrCreate(keyFile, newSecret)
	if err != nil {
		return err
	}
	return db.RotateKey(ctx, current, current)
}
