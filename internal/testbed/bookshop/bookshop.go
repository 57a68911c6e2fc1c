// Package bookshop is the sample application. It knows nothing of limits.
package bookshop

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"
)

// Password is the one that /login takes.
const Password = "open-sesame"

// New returns a shop that signs its answers with a name.
func New(name string) *http.ServeMux {
	var orders atomic.Int64
	answer := func(w http.ResponseWriter, r *http.Request, status int, body string) {
		if wait, err := time.ParseDuration(r.URL.Query().Get("wait")); err == nil {
			time.Sleep(min(wait, time.Minute))
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Served-By", name)
		w.Header().Set("Seen-For", r.Header.Get("X-Forwarded-For"))
		w.WriteHeader(status)
		fmt.Fprintln(w, body)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		answer(w, r, http.StatusOK, `{"books": ["Emma", "Middlemarch"]}`)
	})
	mux.HandleFunc("POST /login", func(w http.ResponseWriter, r *http.Request) {
		if r.PostFormValue("password") == Password {
			answer(w, r, http.StatusOK, `{"message": "Welcome"}`)
		} else {
			answer(w, r, http.StatusUnauthorized, `{"message": "Wrong password"}`)
		}
	})
	mux.HandleFunc("POST /orders", func(w http.ResponseWriter, r *http.Request) {
		answer(w, r, http.StatusCreated, fmt.Sprintf(`{"order": "%s-%d"}`, name, orders.Add(1)))
	})
	mux.HandleFunc("GET /orders", func(w http.ResponseWriter, r *http.Request) {
		answer(w, r, http.StatusOK, fmt.Sprint(orders.Load()))
	})
	return mux
}
