package vendors

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/testredis"
)

func file(kind, content string) []reply { return []reply{answer(200, content, "Content-Type", kind)} }

// saved checks a reply's files, each given as the end of its name and its content.
func (v *vendor) saved(response *httptask.Response, want ...string) {
	v.Helper()
	var got []string
	for i, f := range response.Files {
		content, _ := os.ReadFile(f.Path)
		if ending := want[min(2*i, len(want)-2)]; strings.HasSuffix(f.Path, ending) && f.Size == int64(len(content)) {
			got = append(got, ending, string(content))
		}
	}
	if !slices.Equal(got, want) {
		v.Errorf("the files are %+v with %.60q, want %.60q", response.Files, got, want)
	}
}

// failsAs runs a task that must fail with a code and a text, and not be retried.
func (v *vendor) failsAs(path, body, code, text string) *asynq.TaskInfo {
	v.Helper()
	task := v.send(path, body, 25)
	if result := v.result(task); result.Error == nil || result.Error.Code != code || !strings.Contains(result.Error.Message, text) {
		v.Errorf("%s ended with %+v, want %s and %q", path, result.Error, code, text)
	}
	if _, err := v.client.Wait(v.Context(), task.Queue, task.ID); !strings.Contains(fmt.Sprint(err), code+": ") {
		v.Errorf("%s has the last error %v, want the code %s", path, err, code)
	}
	return task
}

// called checks the methods of all calls to a path, and whether they had a header.
func (v *vendor) called(path, methods, header string, hadHeader bool) {
	v.Helper()
	var got []string
	for _, c := range v.callsTo(path) {
		got = append(got, c.method)
		if (c.header.Get(header) != "") != hadHeader {
			v.Errorf("a call to %s has %s: %q", path, header, c.header.Get(header))
		}
	}
	if strings.Join(got, " ") != methods {
		v.Errorf("the calls to %s are %q, want %q", path, got, methods)
	}
}

// cancels starts a job, and cancels it once it has been polled. The job's slot must come free.
func (v *vendor) cancels(path, body, polled string) {
	v.Helper()
	task := v.send(path, body, 0)
	v.awaitCalls(polled, 1)
	rig.Must(v, v.client.Cancel(v.Context(), task.Queue, task.ID))
	testredis.Eventually(v, time.Minute, "the job has stopped", func() bool {
		status, err := line.Of(v.limiter).Status(v.Context(), limit.Request{})
		return err == nil && status.Jobs == 0
	})
}

// hasSpent waits until the ledger has an amount.
func (v *vendor) hasSpent(want string) {
	v.Helper()
	var got string
	defer func() {
		if got != want {
			v.Logf("the ledger has %s", got)
		}
	}()
	testredis.Eventually(v, 20*time.Second, "the ledger has "+want, func() bool {
		total, _ := line.Of(v.limiter).Runner().Redis().HGet(v.Context(), script.LinePrefix(v.limiter.Name())+"spend", "total").Int64()
		got = limit.FormatMoney(total)
		return got == want
	})
}

// untilCalled has a path give one reply until another path, or the same with another method, has been called.
func (v *vendor) untilCalled(path string, before reply, method, other string, after reply) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.replies[path] = []reply{before}
	v.onCall[method+" "+other] = func() { v.replies[path] = []reply{after} }
}

func TestReplicate(t *testing.T) {
	prediction := func(id, status, rest string) reply {
		return answer(200, fmt.Sprintf(`{"id":%q,"status":%q,"urls":{"get":"$API/v1/predictions/%[1]s","cancel":"$API/v1/predictions/%[1]s/cancel"}%[3]s}`, id, status, rest))
	}
	const submit = "/models/acme/painter/predictions"
	v := start(t, "replicate", "replicate", map[string][]reply{
		"/v1" + submit: {
			answer(429, `{"detail":"Request was throttled. Expected available in 1 second."}`), prediction("a", "starting", ""),
			prediction("held", "succeeded", `,"output":"$CDN/2.png"`), prediction("b", "starting", ""), prediction("c", "starting", ""),
		},
		"/v1/predictions/a":        {prediction("a", "processing", `,"error":null`), prediction("a", "succeeded", `,"output":["$CDN/1.png","$CDN/2.png"]`)},
		"/v1/predictions/b":        {prediction("b", "failed", `,"error":"NSFW content detected"`)},
		"/v1/predictions/c/cancel": {prediction("c", "canceled", "")},
		"/1.png":                   file("image/png", "one"), "/2.png": file("application/octet-stream", "\x89PNG\r\n\x1a\ntwo"),
	})
	v.untilCalled("/v1/predictions/c", prediction("c", "processing", ""), "POST", "/v1/predictions/c/cancel", prediction("c", "canceled", ""))
	v.saved(v.succeeds(submit, `{"input":{}}`, "succeeded"), "-1.png", "one", "-2.png", "\x89PNG\r\n\x1a\ntwo")
	v.saved(v.succeeds(submit, `{"input":{}}`, "held"), ".png", "\x89PNG\r\n\x1a\ntwo")
	v.failsAs(submit, `{"input":{}}`, "job_failed", "NSFW content detected")
	v.cancels(submit, `{"input":{}}`, "/v1/predictions/c")
	v.called("/v1/predictions/a", "GET GET", "Authorization", true)
	v.called("/1.png", "GET", "Authorization", false)
}

func TestFal(t *testing.T) {
	queued := func(id string) reply {
		return answer(200, strings.ReplaceAll(`{"request_id":"ID","status_url":"$API/acme/film/requests/ID/status",
			"response_url":"$API/acme/film/requests/ID","cancel_url":"$API/acme/film/requests/ID/cancel"}`, "ID", id))
	}
	const submit, requests = "/acme/film/fast", "/acme/film/requests/"
	completed := answer(200, `{"status":"COMPLETED"}`)
	v := start(t, "fal", "fal", map[string][]reply{
		submit:                {queued("a"), queued("b"), queued("c"), queued("d")},
		requests + "a/status": {answer(202, `{"status":"IN_QUEUE","queue_position":2}`), completed},
		requests + "a":        {answer(429, `{"detail":"slow down"}`), answer(200, `{"video":{"url":"$CDN/a.mp4"},"seed":7}`)},
		requests + "b/status": {completed}, requests + "b": {answer(422, `{"detail":[{"msg":"the image is too small"}]}`)},
		requests + "c/status": {answer(200, `{"status":"COMPLETED","error":"the runner has crashed"}`)},
		requests + "d/cancel": {answer(202, `{"status":"CANCELLATION_REQUESTED"}`)},
		"/a.mp4":              file("video/mp4", "film"),
	})
	v.untilCalled(requests+"d/status", answer(202, `{"status":"IN_QUEUE"}`), "PUT", requests+"d/cancel", answer(404, `{"status":"NOT_FOUND"}`))
	v.saved(v.succeeds(submit, `{"prompt":"a"}`, `"seed":7`), ".mp4", "film")
	v.failsAs(submit, `{"prompt":"b"}`, "job_failed", "the image is too small")
	v.failsAs(submit, `{"prompt":"c"}`, "job_failed", "the runner has crashed")
	v.cancels(submit, `{"prompt":"d"}`, requests+"d/status")
	v.called(submit, "POST POST POST POST", "Authorization", true)
}

func TestRunway(t *testing.T) {
	const submit, body = "/v1/text_to_video", `{"model":"gen4.5","promptText":"a heron"}`
	v := start(t, "runway", "runway", map[string][]reply{
		submit: {answer(200, `{"id":"a"}`), answer(200, `{"id":"b"}`), answer(200, `{"id":"c"}`)},
		"/v1/tasks/a": {
			answer(200, `{"status":"THROTTLED"}`),
			answer(200, `{"status":"SUCCEEDED","output":["$CDN/stale.mp4"]}`), answer(200, `{"status":"SUCCEEDED","output":["$CDN/fresh.mp4"]}`),
		},
		"/v1/tasks/b": {answer(200, `{"status":"FAILED","failure":"the input was moderated","failureCode":"SAFETY.INPUT.TEXT"}`)},
		"/stale.mp4":  {answer(403, `<Error>expired</Error>`)}, "/fresh.mp4": file("video/mp4", "film"),
	})
	v.untilCalled("/v1/tasks/c", answer(200, `{"status":"RUNNING"}`), "DELETE", "/v1/tasks/c", answer(404, `{"error":"no such task"}`))
	v.saved(v.ends(v.send(submit, body, 1), true, "fresh"), ".mp4", "film")
	v.failsAs(submit, body, "job_failed", "the input was moderated")
	v.cancels(submit, body, "/v1/tasks/c")
	v.called(submit, "POST POST POST", "X-Runway-Version", true)
}

func TestBlackForestLabs(t *testing.T) {
	const submit = "/v1/flux-2-pro"
	v := start(t, "bfl", "bfl", map[string][]reply{
		submit: {answer(200, `{"id":"a","polling_url":"$CDN/v1/get_result?id=a"}`)},
		"/v1/get_result": {
			answer(200, `{"status":"Pending"}`), answer(200, `{"status":"Ready","result":{"sample":"$CDN/a.jpeg?se=1&sig=2"}}`),
			answer(200, `{"status":"Content Moderated","details":{"Moderation Reasons":["Violence"]}}`), answer(404, `{"status":"Task not found"}`),
		},
		"/a.jpeg": file("image/jpeg", "picture"),
	})
	v.saved(v.succeeds(submit, `{"prompt":"a"}`, "Ready"), ".jpg", "picture")
	v.failsAs(submit, `{"prompt":"b"}`, "job_failed", "Violence")
	v.failsAs(submit, `{"prompt":"c"}`, "job_failed", "Task not found")
	v.called("/v1/get_result", "GET GET GET GET", "X-Key", true)
	v.called("/a.jpeg", "GET", "X-Key", false)
}

func TestVeo(t *testing.T) {
	const model = "models/veo-3.1-generate-preview"
	const submit, operations = "/v1beta/" + model + ":predictLongRunning", "/v1beta/" + model + "/operations/"
	named := func(id string) reply { return answer(200, `{"name":"`+model+`/operations/`+id+`"}`) }
	v := start(t, "veo", "veo", map[string][]reply{
		submit: {named("a"), named("b"), named("c"), named("d")},
		operations + "a": {answer(200, `{"done":false}`), answer(200,
			`{"done":true,"response":{"generateVideoResponse":{"generatedSamples":[{"video":{"uri":"$API/v1beta/files/a:download?alt=media"}}]}}}`)},
		operations + "b":                    {answer(200, `{"done":true,"error":{"code":8,"status":"RESOURCE_EXHAUSTED","message":"no capacity"}}`)},
		operations + "c":                    {answer(200, `{"done":true,"response":{"generateVideoResponse":{"raiMediaFilteredReasons":["a likeness"]}}}`)},
		operations + "d":                    {answer(200, `{"done":true,"response":{}}`)},
		"/v1beta/files/a:download":          {answer(302, "", "Location", "/download/v1beta/files/a:download?alt=media")},
		"/download/v1beta/files/a:download": file("video/mp4", "film"),
	})
	rig.Must(t, v.limiter.Override(t.Context(), "submits", "", quick))
	v.saved(v.succeeds(submit, `{"parameters":{"durationSeconds":4}}`, "generatedSamples"), ".mp4", "film")
	v.called("/download/v1beta/files/a:download", "GET", "X-Goog-Api-Key", true)
	v.failsAs(submit, `{}`, "job_failed", "no capacity")
	v.failsAs(submit, `{}`, "job_failed", "a likeness")
	v.hasSpent("1.60")
	v.failsAs(submit, `{}`, "missing_output", "the reply has no output")
}

func TestAssemblyAI(t *testing.T) {
	const submit, body = "/v2/transcript", `{"audio_url":"https://example.com/talk.mp3"}`
	v := start(t, "assemblyai", "assemblyai", map[string][]reply{
		"/v2/upload": {answer(200, `{"upload_url":"https://example.com/1"}`)},
		submit:       {answer(200, `{"id":"a","status":"queued","audio_duration":null}`), answer(200, `{"id":"b","status":"queued"}`)},
		submit + "/a": {
			answer(403, `{"error":"too many calls"}`), answer(200, `{"id":"a","status":"completed","text":"good morning","audio_duration":600}`),
		},
		submit + "/b": {answer(200, `{"id":"b","status":"error","error":"the file has no audio"}`)},
	})
	v.succeeds("/v2/upload", `"bytes"`, "upload_url")
	v.succeeds(submit, body, "good morning")
	v.failsAs(submit, body, "job_failed", "the file has no audio")
	v.hasSpent("0.03")
}

func TestOpenAIBackground(t *testing.T) {
	const submit, body = "/v1/responses", `{"model":"o3","input":"think","background":true}`
	const usage = `"usage":{"input_tokens":1000,"output_tokens":5000,"total_tokens":6000}`
	response := func(id, status, rest string) reply {
		return answer(200, fmt.Sprintf(`{"id":%q,"object":"response","status":%q,%s}`, id, status, rest))
	}
	queued := func(id string) reply { return response(id, "queued", `"error":null,"usage":null`) }
	v := start(t, "openai-background", "openai", map[string][]reply{
		submit:               {queued("a"), queued("b"), queued("c"), queued("d")},
		submit + "/a":        {queued("a"), response("a", "completed", `"output":[{"type":"message"}],`+usage)},
		submit + "/b":        {response("b", "incomplete", `"incomplete_details":{"reason":"max_output_tokens"},`+usage)},
		submit + "/c":        {response("c", "failed", `"error":{"code":"rate_limit_exceeded","message":"too many tokens"}`)},
		submit + "/d/cancel": {response("d", "cancelled", `"usage":null`)},
	})
	v.untilCalled(submit+"/d", queued("d"), "POST", submit+"/d/cancel", response("d", "cancelled", `"usage":null`))
	v.succeeds(submit, body, "completed")
	v.failsAs(submit, body, "job_failed", "max_output_tokens")
	v.failsAs(submit, body, "job_failed", "too many tokens")
	v.cancels(submit, body, submit+"/d")
	v.hasSpent("0.084")
	v.called(submit, "POST POST POST POST", "Authorization", true)
}

func (v *vendor) hasNoFiles() {
	v.Helper()
	if left, _ := filepath.Glob(filepath.Join(v.folder, "*")); len(left) > 0 {
		v.Errorf("the folder has %v", left)
	}
}
