package vendors

import (
	"encoding/base64"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/throttle"
)

// These tests have configs of their own, for ways of providers that no shipped config meets.

var quick = throttle.Quota{Rate: throttle.PerSecond(100)}

const (
	key      = "key-0123456789"
	plainJob = `job: {poll: "/jobs/{{id}}", every: 1s, done: {field: status, equals: done}}`
)

func startWith(t *testing.T, settings string, replies map[string][]reply) *vendor {
	config := "apis:\n  api:\n    base_url: https://example.com\n    headers: {Api-Key: " + key + "}\n    " + strings.ReplaceAll(settings, "\n", "\n    ")
	return startConfig(t, []byte(config), "api", replies)
}

func (v *vendor) retry(task *asynq.TaskInfo) {
	rig.Must(v, asynq.NewInspectorFromRedisClient(line.Of(v.limiter).Runner().Redis()).RunTask(task.Queue, task.ID))
}

func TestAPollsAddressMayBeInAHeaderAndAGoodPollMayAskForAWait(t *testing.T) {
	v := startWith(t, `job: {poll: "{{header.Operation-Location}}", every: 1s, done: {field: status, equals: Succeeded}}`, map[string][]reply{
		"/analyze":      {answer(202, "", "Operation-Location", "$API/operations/1?api-version=2&key="+key)},
		"/operations/1": {answer(200, `{"status":"running"}`, "Retry-After", "1"), answer(200, `{"status":"succeeded"}`)},
	})
	task := v.send("/analyze", "{}", 0)
	v.ends(task, true, "succeeded")
	polls := v.callsTo("/operations/1")
	if gap := polls[1].at.Sub(polls[0].at); gap < time.Second {
		t.Errorf("the second poll came after %v", gap)
	}
	stored := line.Of(v.limiter).Runner().Redis().HGet(t.Context(), "asynq:{default}:t:"+task.ID, "sluice-v3-job").Val()
	if !strings.Contains(stored, "/operations/1?api-version=2") || strings.Contains(stored, key) {
		t.Errorf("the task's note is %s", stored)
	}
}

func TestASubmitMayRedirectToItsPoll(t *testing.T) {
	v := startWith(t, `job: {poll: "{{header.Location}}", every: 1s, done: {field: status, equals: done}}`, map[string][]reply{
		"/jobs": {answer(303, "", "Location", "/queue/1")}, "/queue/1": {answer(200, `{}`), answer(303, "", "Location", "/made/1")},
		"/made/1": {answer(200, `{"status":"done"}`)},
	})
	v.succeeds("/jobs", "{}", "done")
}

func TestACustomersNameInAFetchedHeaderStaysInItsJobsAddress(t *testing.T) {
	v := startWith(t, plainJob+"\ncredentials:\n  lookup:\n    url: $API/token", map[string][]reply{
		"/token": {answer(200, `{"headers":{"Authorization":"Bearer token-0123456789","X-Workspace":"acme-studio-42"}}`)},
		"/jobs":  {answer(200, `{"id":"acme-studio-42/1"}`)}, "/jobs/acme-studio-42/1": {answer(200, `{"status":"done"}`)},
	})
	v.tenant = "acme"
	v.succeeds("/jobs", "{}", "done")
}

func TestAJobWhosePollsFailKeepsItsSlotAndCanStillBeCancelled(t *testing.T) {
	v := startWith(t, strings.Replace(plainJob, "every:", `cancel: "/jobs/{{id}}/cancel", every:`, 1), map[string][]reply{
		"/jobs": {answer(200, `{"id":1}`)}, "/jobs/1": {answer(400, `{}`)}, "/jobs/1/cancel": {answer(200, `{}`)},
	})
	task := v.send("/jobs", "{}", 0)
	v.awaitCalls("/jobs/1", 9)
	if status, err := line.Of(v.limiter).Status(t.Context(), limit.Request{}); err != nil || status.Jobs != 1 {
		t.Errorf("the status shows %d jobs (%v)", status.Jobs, err)
	}
	if failure, _ := remote.FailingPoll(t.Context(), line.Of(v.limiter)); !strings.HasPrefix(failure, "HTTP 400") {
		t.Errorf("the status has the failure %q", failure)
	}
	rig.Must(t, v.client.Cancel(t.Context(), task.Queue, task.ID))
	v.awaitCalls("/jobs/1/cancel", 1)
}

func TestWhichSubmitsGoAgain(t *testing.T) {
	for name, c := range map[string]struct {
		first reply
		again bool
	}{
		"429": {answer(429, "{}"), true}, "503": {answer(503, "{}"), true}, "529": {answer(529, "{}"), true}, "408": {answer(408, "{}"), true},
		"a refusal in a 200": {answer(200, `{"code":1002}`), true},
		"500":                {answer(500, "{}"), false}, "504": {answer(504, "{}"), false}, "a cut": {answer(cut, ""), false},
	} {
		for kind, settings := range map[string]string{"job": plainJob, "at most once": "at_most_once: true"} {
			t.Run(kind+" "+name, func(t *testing.T) {
				v := startWith(t, settings+"\nrules: [{field: code, equals: 1002, means: slow_down}]", map[string][]reply{
					"/jobs": {c.first, answer(200, `{"id":1,"status":"done"}`)},
				})
				if c.again {
					v.ends(v.send("/jobs", "{}", 1), true, "done")
					return
				}
				task := v.failsAs("/jobs", "{}", "outcome_unknown", "was not sent again")
				v.called("/jobs", "POST", "Api-Key", true)
				v.retry(task)
				v.ends(task, true, "done")
			})
		}
	}
}

func TestASubmitsReplyWithNoIDIsOfUnknownOutcome(t *testing.T) {
	v := startWith(t, plainJob, map[string][]reply{"/jobs": {answer(200, `{"job_id":"a"}`)}})
	v.failsAs("/jobs", "{}", "outcome_unknown", `the reply has no id: {"job_id":"a"}`)
}

func TestAGetIsNotRepeatedUnderAtMostOnce(t *testing.T) {
	v := startWith(t, "at_most_once: true", map[string][]reply{"/send": {answer(200, `"sent"`), answer(cut, "")}})
	v.succeeds("/send", "", "sent") // this leaves a connection, which net/http would not trust
	v.failsAs("/send", "", "outcome_unknown", "")
	v.called("/send", "GET GET", "Api-Key", true)
}

func TestAnIdempotentSubmitIsRepeatedWithItsKeyAndAFailedJobGetsANewOne(t *testing.T) {
	v := startWith(t, plainJob+"\nidempotency_header: Operation-Id\nlimits: [{name: jobs, concurrency: 1}]", map[string][]reply{
		"/jobs":   {answer(500, "{}"), answer(409, "{}"), answer(200, `{"id":1}`), answer(200, `{"id":2,"status":"done"}`)},
		"/jobs/1": {answer(404, `{}`)},
	})
	task := v.failsAs("/jobs", "{}", "job_failed", "no longer knows the job")
	v.retry(task)
	v.ends(task, true, "done")
	var keys []string
	for _, c := range v.callsTo("/jobs") {
		keys = append(keys, c.header.Get("Operation-Id"))
	}
	if len(keys) != 4 || keys[0] != keys[1] || keys[1] != keys[2] || keys[2] == keys[3] {
		t.Errorf("the keys are %q", keys)
	}
}

func TestAJobStaysWithItsMemberAndItsPollsPassAPause(t *testing.T) {
	v := startWith(t, plainJob+`
pool:
  - {name: east, headers: {Member: east}, limits: [{name: jobs, concurrency: 1}]}
  - {name: west, headers: {Member: west}, limits: [{name: jobs, concurrency: 1}]}`, map[string][]reply{
		"/jobs": {answer(200, `{"id":1}`), answer(200, `{"id":2}`)},
	})
	for _, id := range []string{"1", "2"} {
		v.untilCalled("/jobs/"+id, answer(200, `{}`), "GET", "/end/"+id, answer(200, `{"status":"done"}`))
	}
	tasks := []*asynq.TaskInfo{v.send("/jobs", "{}", 0), v.send("/jobs", "{}", 0)}
	v.awaitCalls("/jobs/1", 3)
	v.awaitCalls("/jobs/2", 3)
	rig.Must(t, v.limiter.Pause(t.Context(), ""))
	v.mu.Lock()
	v.onCall["GET /end/1"]()
	v.onCall["GET /end/2"]()
	v.mu.Unlock()
	for i, task := range tasks {
		v.ends(task, true, "done")
		member := v.callsTo("/jobs")[i].header.Get("Member")
		for _, poll := range v.callsTo("/jobs/" + string(rune('1'+i))) {
			if poll.header.Get("Member") != member {
				t.Fatalf("a job of %s was polled at %s", member, poll.header.Get("Member"))
			}
		}
	}
}

func TestLinksLeadOnlyWhereTheConfigAllows(t *testing.T) {
	const settings = `job: {poll: "{{poll}}", every: 1s, done: {field: output}}
download_hosts: [cdn.example.com]
save: {from: output, to: outputs/}`
	v := startWith(t, settings, map[string][]reply{
		"/jobs": {
			answer(200, `{"poll":"$CDN/jobs/1"}`), answer(200, `{"output":"$UNLISTED/a"}`),
			answer(200, `{"output":"$CDN/away"}`), answer(200, `{"output":"$CDN/back"}`),
		},
		"/away": {answer(302, "", "Location", "$UNLISTED/a")}, "/back": {answer(302, "", "Location", "$API/account")},
		"/account": file("text/plain", "public"),
	})
	v.failsAs("/jobs", "{}", "job_failed", "add 127.0.0.1 to job.hosts")
	v.failsAs("/jobs", "{}", "download_failed", "add localhost to download_hosts")
	v.failsAs("/jobs", "{}", "download_failed", "add localhost to download_hosts")
	v.hasNoFiles()
	v.succeeds("/jobs", "{}", "back")
	v.called("/account", "GET", "Api-Key", false)
}

func TestAPlainCallsOutputIsSavedHoweverItComes(t *testing.T) {
	large := strings.Repeat("\x89PNG\r\n\x1a\n", 20_000)
	encoded := base64.StdEncoding.EncodeToString([]byte(large))
	v := startWith(t, "download_hosts: [cdn.example.com]\nmax_reply_bytes: 50000\nsave: {from: data.#.image, to: outputs/}", map[string][]reply{
		"/inline":  {answer(200, `{"data":[{"image":"`+encoded+`"},{"image":"data:image/webp;base64,c21hbGw="}],"created":7}`)},
		"/linked":  {answer(200, `{"data":[{"image":"$CDN/a.png"}]}`)},
		"/words":   {answer(200, `{"data":[{"image":"`+strings.Repeat("some plain words ", 20)+`"}]}`)},
		"/id":      {answer(200, `{"data":[{"image":"files/abc123/content"}]}`), answer(200, `{"data":[{"image":"None"}]}`)},
		"/own":     {answer(200, `{"data":[{"image":"/own.png"}]}`)},
		"/own.png": {answer(202, "not ready"), answer(206, "o"), answer(200, "by "+key, "Content-Type", "image/png")},
		"/a.png":   {answer(502, "later"), answer(cut, ""), answer(200, "one", "Content-Type", "image/png")},
	})
	v.saved(v.succeeds("/inline", "{}", `{"data":[{"image":"[saved]"},{"image":"[saved]"}],"created":7}`), "-1.png", large, "-2.webp", "small")
	v.saved(v.ends(v.send("/linked", "{}", 2), true, "a.png"), ".png", "one")
	v.called("/linked", "POST", "Api-Key", true)
	v.failsAs("/words", "{}", "save_failed", "it is not base64")
	v.failsAs("/id", "{}", "missing_output", `but "files/abc123/content"`)
	v.failsAs("/id", "{}", "missing_output", `but "None"`)
	v.saved(v.ends(v.send("/own", "{}", 2), true, "own.png"), ".png", "by "+key)
}

func TestAWholeReplyIsSavedUnlessItIsAnError(t *testing.T) {
	speech := strings.Repeat("ID3 sound ", 30_000)
	v := startWith(t, "download_hosts: [cdn.example.com]\nmax_reply_bytes: 50000\nrules: [{field: error, means: fail}]\nsave: {to: outputs/}", map[string][]reply{
		"/bad":     {answer(400, `{"detail":"no such voice"}`), answer(200, `{"error":"no such voice"}`)},
		"/silence": file("audio/mpeg", ""), "/say": file("audio/mpeg", speech), "/moved": {answer(302, "", "Location", "$CDN/say")},
	})
	v.fails("/bad", "{}", "no such voice")
	v.fails("/bad", "{}", "no such voice")
	v.failsAs("/silence", "{}", "save_failed", "the file is empty")
	v.called("/silence", "POST", "Api-Key", true)
	v.hasNoFiles()
	v.saved(v.succeeds("/say", "{}", ""), ".mp3", speech)
	v.saved(v.succeeds("/moved", "", ""), ".mp3", speech)
}

func TestAJobIsSettledFromItsResultWhichMayBeItsFile(t *testing.T) {
	const job = `job: {poll: "/jobs/{{id}}", result: "/jobs/{{id}}/content", every: 1s, done: {field: status, equals: done}}`
	replies := func(result []reply) map[string][]reply {
		return map[string][]reply{"/jobs": {answer(200, `{"id":1}`)}, "/jobs/1": {answer(200, `{"status":"done"}`)}, "/jobs/1/content": result}
	}
	t.Run("usage", func(t *testing.T) {
		v := startWith(t, job+"\nunits: {pages: {default: 50, reply: pages}}\nprices: {none: {each: {pages: 1}}}", replies(file("application/json", `{"pages":3}`)))
		if result := v.result(v.send("/jobs", "{}", 0)); result.Spend != "3.00" {
			t.Errorf("the task has cost %s", result.Spend)
		}
		v.hasSpent("3.00")
	})
	t.Run("file", func(t *testing.T) {
		v := startWith(t, job+"\nsave: {to: outputs/}", replies(file("video/mp4", "film")))
		v.saved(v.succeeds("/jobs", "{}", "done"), ".mp4", "film")
	})
}
