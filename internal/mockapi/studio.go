package mockapi

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// StudioJob is the config's job for a Studio, and what lets its outputs be downloaded, in YAML's flow style.
const StudioJob = `job: {poll: "/v1/jobs/{{id}}", cancel: "POST /v1/jobs/{{id}}/cancel", every: 100ms,
    done: {field: status, equals: succeeded}, failed: {field: status, equals: [failed, canceled]}}, download_hosts: [127.0.0.1]`

// Order is the body of a submit.
type Order struct {
	// Prompt names the job in the record, and decides its output's bytes.
	Prompt string `json:"prompt"`
	// Millis is how long the job runs, and Bytes the size of its output.
	Millis int   `json:"millis"`
	Bytes  int64 `json:"bytes"`
}

// Output returns the bytes that an order gives.
func (o Order) Output() io.Reader {
	return io.LimitReader(rand.NewChaCha8(sha256.Sum256([]byte(o.Prompt))), o.Bytes)
}

// IsOutput reports whether a file has just those bytes.
func (o Order) IsOutput(file io.Reader) bool {
	want, got := sha256.New(), sha256.New()
	_, _ = io.Copy(want, o.Output()) // neither can fail
	_, err := io.Copy(got, file)
	return err == nil && slices.Equal(want.Sum(nil), got.Sum(nil))
}

// Job is one that the studio has run, and billed.
type Job struct {
	Order
	Start, End time.Time
	Cancelled  bool
}

// Studio is an API whose calls start jobs, of which only so many may run at once. Their outputs are on a second host.
type Studio struct {
	*httptest.Server
	files *httptest.Server
	most  int

	mu     sync.Mutex
	record StudioRecord
	// byKey has the job of each Idempotency-Key.
	byKey map[string]int
	fault func(call string, o Order) int
}

// StudioRecord is what a studio has seen.
type StudioRecord struct {
	Jobs []Job
	// Refused counts the submits that came while the studio was full, and Leaks the downloads that came with a key.
	Refused, Leaks int
}

// StartStudio starts a studio that runs so many jobs at once.
func StartStudio(most int) *Studio {
	s := &Studio{most: most, byKey: map[string]int{}}
	api, files := http.NewServeMux(), http.NewServeMux()
	api.HandleFunc("POST /v1/jobs", s.submit)
	api.HandleFunc("GET /v1/jobs/{id}", s.ofJob("poll", s.poll))
	api.HandleFunc("POST /v1/jobs/{id}/cancel", s.ofJob("cancel", s.cancel))
	files.HandleFunc("GET /{id}/video.mp4", s.ofJob("download", s.download))
	s.Server, s.files = httptest.NewServer(api), httptest.NewServer(files)
	return s
}

// Close ends both hosts, and any call that hangs.
func (s *Studio) Close() {
	for _, server := range []*httptest.Server{s.Server, s.files} {
		server.CloseClientConnections()
		server.Close()
	}
}

// Hang is the status by which a fault leaves a call unanswered.
const Hang = -1

// SetFault has f choose a status for each submit, poll, cancel and download, or 0 for none. A submit has started its job by then.
func (s *Studio) SetFault(f func(call string, o Order) int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = f
}

func (s *Studio) faults(w http.ResponseWriter, r *http.Request, call string, o Order) bool {
	s.mu.Lock()
	fault := s.fault
	s.mu.Unlock()
	var status int
	if fault != nil {
		status = fault(call, o)
	}
	switch status {
	case 0:
	case Hang:
		<-r.Context().Done()
	default:
		w.Header().Set("Retry-After-Ms", "200")
		http.Error(w, `{"detail":"a fault of the test's"}`, status)
	}
	return status != 0
}

func (s *Studio) submit(w http.ResponseWriter, r *http.Request) {
	var o Order
	if body, _ := io.ReadAll(r.Body); json.Unmarshal(body, &o) != nil {
		http.Error(w, `{"detail":"not an order"}`, http.StatusBadRequest)
		return
	}
	id, started := s.start(o, r.Header.Get("Idempotency-Key"))
	if !started {
		http.Error(w, `{"detail":"too many jobs"}`, http.StatusTooManyRequests)
	} else if !s.faults(w, r, "submit", o) {
		_, _ = fmt.Fprintf(w, `{"id":"%d","status":"starting"}`, id)
	}
}

func (s *Studio) start(o Order, key string) (id int, started bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if id, known := s.byKey[key]; known && key != "" {
		return id, true
	}
	now := time.Now()
	if s.most > 0 && s.record.RunningAt(now) >= s.most {
		s.record.Refused++
		return 0, false
	}
	s.byKey[key] = len(s.record.Jobs)
	s.record.Jobs = append(s.record.Jobs, Job{Order: o, Start: now, End: now.Add(time.Duration(o.Millis) * time.Millisecond)})
	return s.byKey[key], true
}

func (s *Studio) ofJob(call string, serve func(w http.ResponseWriter, id int, job Job)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id, err := strconv.Atoi(r.PathValue("id"))
		s.mu.Lock()
		jobs := s.record.Jobs
		if err != nil || id < 0 || id >= len(jobs) {
			s.mu.Unlock()
			http.NotFound(w, r)
			return
		}
		job := jobs[id]
		if call == "download" && r.Header.Get("Authorization") != "" {
			s.record.Leaks++
		}
		s.mu.Unlock()
		if !s.faults(w, r, call, job.Order) {
			serve(w, id, job)
		}
	}
}

// poll fails the job of a prompt that has the word "forbidden".
func (s *Studio) poll(w http.ResponseWriter, id int, job Job) {
	switch {
	case job.Cancelled:
		_, _ = io.WriteString(w, `{"status":"canceled"}`)
	case time.Now().Before(job.End):
		_, _ = io.WriteString(w, `{"status":"processing"}`)
	case strings.Contains(job.Prompt, "forbidden"):
		_, _ = io.WriteString(w, `{"status":"failed","error":"the prompt was flagged"}`)
	default:
		_, _ = fmt.Fprintf(w, `{"status":"succeeded","output":["%s/%d/video.mp4"],"seconds":%v}`, s.files.URL, id, float64(job.Millis)/1000)
	}
}

func (s *Studio) cancel(_ http.ResponseWriter, id int, _ Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if job := &s.record.Jobs[id]; time.Now().Before(job.End) {
		job.End, job.Cancelled = time.Now(), true
	}
}

func (*Studio) download(w http.ResponseWriter, _ int, job Job) {
	w.Header().Set("Content-Type", "video/mp4")
	w.Header().Set("Content-Length", strconv.FormatInt(job.Bytes, 10))
	_, _ = io.Copy(w, job.Output()) // the caller notices a cut
}

// Record returns a copy of what the studio has seen.
func (s *Studio) Record() StudioRecord {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.record
	r.Jobs = slices.Clone(r.Jobs)
	return r
}

// RunningAt counts the jobs that ran at a moment.
func (r StudioRecord) RunningAt(t time.Time) (n int) {
	for _, job := range r.Jobs {
		if !job.Start.After(t) && job.End.After(t) {
			n++
		}
	}
	return n
}

// Most is the most jobs that ran at once.
func (r StudioRecord) Most() (most int) {
	for _, job := range r.Jobs {
		most = max(most, r.RunningAt(job.Start))
	}
	return most
}

// Repeats counts the jobs whose prompts had been run before.
func (r StudioRecord) Repeats() int {
	prompts := map[string]bool{}
	for _, job := range r.Jobs {
		prompts[job.Prompt] = true
	}
	return len(r.Jobs) - len(prompts)
}
