// Package worker paces asynq tasks with the policies of package throttle.
//
// A throttled handler runs only once its policy admits the task. A short wait is
// slept. For a longer one the task takes a place in the policy's line and goes
// back to asynq, holding no worker; it is called when its turn comes. Being
// deferred spends no retry, shows as no failure, and changes nothing about the task.
//
// [Server] is a ready-made worker. A service that already runs asynq keeps its
// own server and mux, and adds a [Pacer]. Tasks can come from any asynq client;
// [Client] also puts them straight into the line, and waits for their results.
//
// A handler that the API turns away returns a [*throttle.CooldownError]. One that
// learns what its call really cost passes that to [throttle.Settle].
package worker
