package service

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/filestore/s3"
	"github.com/sluice/sluice/internal/httptask"
)

// checkWithin bounds the check of a place for files.
const checkWithin = 15 * time.Second

// OpenFiles finds the place where an API's tasks write their files, if they write any. It calls nobody.
func OpenFiles(api *httptask.API) (err error) {
	switch save := api.Save; {
	case save == nil:
	case save.To.Bucket == "":
		save.Store = filestore.Folder(save.To.Root)
	default:
		save.Store, err = s3.Open(save.To)
	}
	return cannotSave(api, err)
}

// CheckFiles sees that the place which OpenFiles has found can be written.
func CheckFiles(ctx context.Context, api *httptask.API) error {
	if api.Save == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkWithin)
	defer cancel()
	return cannotSave(api, api.Save.Store.Check(ctx))
}

func cannotSave(api *httptask.API, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the files of %s cannot be saved: %w", api.Policy.Name, err)
}

// warnOfFiles logs each place that cannot be written. The worker goes on, since a bucket may be back soon.
func (s *Service) warnOfFiles(ctx context.Context, setup *Setup) {
	for _, api := range setup.APIs {
		if err := CheckFiles(ctx, api); err != nil && ctx.Err() == nil {
			s.options.Logger.Error(err.Error())
		}
	}
}
