// Package s3 is a filestore.Store in a bucket of S3, or of any server that has its API.
package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/sluice/sluice/internal/filestore"
)

// digestField is the metadata in which an object has its digest.
const digestField = "Sluice-Sha256"

// maxTries bounds the requests for one operation. A task's own retries follow.
const maxTries = 4

type bucket struct {
	client       *minio.Client
	name, prefix string
}

// Open finds the server and the credentials in AWS's usual variables and files. It calls nobody.
func Open(t filestore.Target) (filestore.Store, error) {
	endpoint, err := url.Parse(cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("AWS_ENDPOINT_URL must be a URL such as https://s3.example.com")
	}
	keys, err := findCredentials()
	if err != nil {
		return nil, err
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds: keys, Secure: endpoint.Scheme == "https", Region: cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")), MaxRetries: maxTries,
	})
	return &bucket{client, t.Bucket, t.Root}, err
}

// findCredentials asks for a role's credentials only where the environment says that there is a role.
func findCredentials() (*credentials.Credentials, error) {
	fixed := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	if found, _ := fixed.GetWithContext(nil); found.AccessKeyID != "" {
		return fixed, nil
	}
	role := cmp.Or(os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"), os.Getenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"), os.Getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI"))
	if role != "" || os.Getenv("AWS_EC2_METADATA_DISABLED") == "false" {
		return credentials.NewIAM(""), nil
	}
	return nil, errors.New("there are no credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, " +
		"or for an EC2 instance's role AWS_EC2_METADATA_DISABLED=false")
}

// Check lists one key. A key that may only write cannot do that, and passes.
func (b *bucket) Check(ctx context.Context) error {
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix, MaxKeys: 1}) {
		if object.Err != nil && minio.ToErrorResponse(object.Err).Code != minio.AccessDenied {
			return b.explain(object.Err)
		}
		break
	}
	return nil
}

func (b *bucket) explain(err error) error { return fmt.Errorf("the bucket %s: %w", b.name, err) }

func (*bucket) Draft(string) (*os.File, error) {
	file, err := os.CreateTemp("", "sluice-draft-")
	if err == nil {
		_ = os.Remove(file.Name()) // where an open file cannot be removed, Discard does it
	}
	return file, err
}

// Digest takes an object that it may not read for none. Put still does not overwrite it.
func (b *bucket) Digest(ctx context.Context, name string) (string, error) {
	info, err := b.client.StatObject(ctx, b.name, b.prefix+name, minio.StatObjectOptions{})
	if err == nil {
		return info.UserMetadata[digestField], nil
	}
	if code := minio.ToErrorResponse(err).Code; code == minio.NoSuchKey || code == minio.AccessDenied {
		return "", fs.ErrNotExist
	}
	return "", b.explain(err)
}

// Put sends one request, which S3 carries out whole or not at all.
func (b *bucket) Put(ctx context.Context, d *filestore.Draft, name string, replace bool) error {
	options := minio.PutObjectOptions{ContentType: d.Type, UserMetadata: map[string]string{digestField: d.Digest}, DisableMultipart: true}
	if !replace {
		options.SetMatchETagExcept("*")
	}
	_, err := b.client.PutObject(ctx, b.name, b.prefix+name, io.NewSectionReader(d.File, 0, d.Size), d.Size, options)
	switch {
	case err == nil:
		return nil
	case minio.ToErrorResponse(err).StatusCode == http.StatusPreconditionFailed:
		return fs.ErrExist
	}
	return b.explain(err)
}
