//go:build unix

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

const s3User, s3Password = "tester", "password-12345"

// startMinIO returns the client of a server that has the bucket "videos", and the variables by which a command finds that.
func startMinIO(t *testing.T) (*minio.Client, []string) {
	address := "127.0.0.1:" + testredis.FreePort(t)
	cmd := exec.Command(testredis.Program(t, "minio"), "server", "--quiet", "--address", address, t.TempDir())
	cmd.Env = []string{"MINIO_ROOT_USER=" + s3User, "MINIO_ROOT_PASSWORD=" + s3Password, "MINIO_BROWSER=off", "MINIO_UPDATE=off", "HOME=" + t.TempDir()}
	rig.Start(t, cmd)
	client, err := minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(s3User, s3Password, ""), MaxRetries: 1})
	rig.Must(t, err)
	testredis.Eventually(t, patience, "MinIO has a bucket", func() bool { return client.MakeBucket(t.Context(), "videos", minio.MakeBucketOptions{}) == nil })
	return client, []string{"AWS_ENDPOINT_URL=http://" + address, "AWS_ACCESS_KEY_ID=" + s3User, "AWS_SECRET_ACCESS_KEY=" + s3Password}
}

func TestFilesGoToABucketAndNeverOverAnothers(t *testing.T) {
	t.Parallel()
	bucket, variables := startMinIO(t)
	f := rig.NewJobFleet(t, "", 3, threeJobs, "")
	all := orders(3, 50)
	all[0].Bytes = 20e6
	input := writeOrders(t, all)
	batch := func(out, to string, more ...string) *rig.Process {
		cmd := rig.Command("worker", "batch", input, "--config", f.Config, "--api", "api", "--out", input+out, "--save", to)
		cmd.Env = append(append(cmd.Env, variables...), more...)
		p := rig.Start(t, cmd)
		p.Wait()
		return p
	}
	for _, c := range []struct{ to, variable, want string }{
		{"s3://absent/", "", "The specified bucket does not exist"},
		{"s3://videos/", "AWS_SECRET_ACCESS_KEY=wrong", "signature"},
	} {
		contains(t, batch(".none", c.to, c.variable).Output(), c.want)
	}
	_, err := bucket.PutObject(t.Context(), "videos", "a/scene-2.mp4", strings.NewReader("mine"), 4, minio.PutObjectOptions{})
	rig.Must(t, err)

	// A folder's names are known only with the files' types, so this run finds the clash as it writes.
	contains(t, batch(".first", "s3://videos/a/").Output(), "2 of 3 rows succeeded")
	results, _ := os.ReadFile(input + ".first")
	contains(t, string(results), `"files":[{"path":"s3://videos/a/scene-0.mp4","size":20000000,"type":"video/mp4",`)
	contains(t, string(results), "s3://videos/a/scene-2.mp4 exists already")
	for i, o := range all {
		object, err := bucket.GetObject(t.Context(), "videos", fmt.Sprintf("a/scene-%d.mp4", i), minio.GetObjectOptions{})
		rig.Must(t, err)
		if o.IsOutput(object) != (i < 2) {
			t.Errorf("the object of %s has the wrong bytes", o.Prompt)
		}
	}
	contains(t, batch(".second", "s3://videos/a/{{custom_id}}.mp4").Output(), "0 of 3 rows succeeded")
	if jobs := f.Studio.Record().Jobs; len(jobs) != 3 {
		t.Errorf("%d jobs were paid for, want only the first run's 3", len(jobs))
	}
}
