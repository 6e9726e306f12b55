package test

import (
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

var pages = strings.Fields("/ /jobs /nodes /services /schedules /projects /usage")

func TestDashboard(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.server()
	b := s.browser()
	for path, command := range map[string]string{"/jobs": "skep run", "/nodes": "skep node invite", "/services": "skep apply", "/schedules": "skep apply", "/usage": "skep run"} {
		b.open(path)
		b.shows(".empty", command)
	}

	// A job is followed from waiting to failing and success, on a page that is not loaded again.
	const markup = `<img src=x onerror=alert(1)>`
	must(t, os.WriteFile(filepath.Join(s.dir, "items"), []byte(markup+"\nb\nc\n"), 0o600))
	s.skep("submit", "--name", markup, "--each-line", "items", "--mem", "1G", "--collect", "*.html", "--shell",
		`echo "at" {}; `+gate+`; echo '<script>alert(1)</script>' > page.html; [ -e mended ] || [ {} = b ] || { echo "no luck $SKEP_TASK" >&2; sleep 0.2; exit 3; }`)
	b.open("/jobs/1")
	b.holds("window.stayed = true")
	b.shows("#why", "no nodes")
	s.join("n1")
	b.shows("#log", "at "+markup)
	b.shows("h1", markup)
	s.openGate()
	b.shows("#title .badge", "failed")
	b.holds(`[...document.querySelectorAll("#failures tbody tr")].map(row => row.textContent).join() == "2exit 3no luck 11.1"`)
	b.holds(`window.stayed && !document.querySelector("main img") && document.querySelectorAll("#map rect.failed").length == 2`)
	b.holds(`document.querySelectorAll("#timeline rect").length == 3 && document.querySelector("#times svg")`)
	b.shows("#files", "page.html")
	must(t, os.WriteFile(filepath.Join(s.dir, "mended"), nil, 0o600))
	b.press("retry")
	b.shows("#title .badge", "succeeded")
	b.shows("#why", "--mem 128M")
	b.open("/jobs/1/tasks/1")
	b.shows("#about", markup)

	s.skep("submit", "--name", "sleeper", "--", "sleep", "600")
	b.open("/jobs/2")
	for _, step := range [][2]string{{"pause", "paused"}, {"resume", "running"}, {"cancel", "cancelled"}} {
		b.press(step[0])
		b.shows("#title .badge", step[1])
	}
	b.open("/nodes/n1")
	for _, step := range [][2]string{{"cordon", "cordoned"}, {"drain", "drain"}, {"resume", "up"}} {
		b.press(step[0])
		b.shows("#title .badge", step[1])
	}

	// By keyboard alone.
	b.open("/jobs")
	b.do(chromedp.KeyEvent("/"))
	b.holds(`document.activeElement.type == "search" && !document.activeElement.select()`) // the driver types a key even if the page took it
	b.do(chromedp.KeyEvent("sleep" + kb.Enter))
	b.holds(`document.querySelectorAll("#jobs tbody tr").length == 1`)
	b.do(chromedp.KeyEvent(kb.Tab), chromedp.KeyEvent(kb.Enter))
	b.holds(`location.hash == "#main"`)
	b.open("/jobs?state=succeeded")
	b.holds(`document.querySelectorAll("#jobs tbody tr").length == 1`)

	s.apply("{kind: service, name: web, cpus: 0.1, shell: echo serving; sleep 600}\n---\n{kind: schedule, name: nightly, cron: '@daily', command: ['true']}\n---\n" +
		"{kind: downtime, name: nights, pools: [default], from: '2199-01-01', to: '2199-01-02', zone: UTC}")
	must(t, os.WriteFile(filepath.Join(s.dir, "steps.yaml"), []byte("steps: {a: {cpus: 0.1, shell: 'true'}, b: {cpus: 0.1, after: [a], shell: 'true'}}"), 0o600))
	steps := "/jobs/" + s.skep("submit", "-f", "steps.yaml")
	b.open(steps)
	b.holds(`document.querySelectorAll(".graph .box").length == 2 && document.querySelector(".graph .edge")`)
	b.open("/services/web")
	b.shows("#versions", "done")
	b.shows("#log", "serving")
	b.open("/schedules")
	b.press("pause")
	b.shows("#schedules", "paused")

	// Each page fits a phone, takes nothing from elsewhere, and has both themes.
	b.do(chromedp.EmulateViewport(360, 740))
	for _, path := range append([]string{"/jobs/1", steps, "/nodes/n1", "/services/web"}, pages...) {
		b.open(path)
		b.holds(`!document.querySelector("#problem") && document.documentElement.scrollWidth <= innerWidth`)
		b.holds(`performance.getEntriesByType("resource").every(entry => entry.name.startsWith(location.origin))`)
	}
	b.holds(`(light => !document.getElementById("theme").click() && light != getComputedStyle(document.body).backgroundColor)(getComputedStyle(document.body).backgroundColor)`)
}

// visitor keeps cookies, as a browser does.
type visitor struct {
	*testing.T
	http.Client
	base string
}

func newVisitor(t *testing.T, link string) *visitor {
	v := &visitor{T: t}
	v.Jar, _ = cookiejar.New(nil)
	v.base, _, _ = strings.Cut(link, "/login")
	return v
}

// ask fails unless the answer has a status. It posts if there is a form, and takes headers as names and values in turn.
func (v *visitor) ask(status int, path, form string, headers ...string) (http.Header, string) {
	v.Helper()
	method := http.MethodGet
	if form != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequest(method, v.base+strings.TrimPrefix(path, v.base), strings.NewReader(form))
	must(v.T, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := v.Do(request)
	must(v.T, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if must(v.T, err); response.StatusCode != status {
		v.Fatalf("%s answered %d, not %d: %s", path, response.StatusCode, status, body)
	}
	return response.Header, string(body)
}

func TestDashboardGuards(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.skep("up", "--cpus", "2")
	s.skep("run", "--name", "secret-plan", "--env", "KEY=hunter2", "--collect", "page.html", "--shell", "echo '<script>' > page.html")
	s.skep("submit", "--name", "secret-plan", "--", "sleep", "600")
	node := s.running("2").Node
	link := s.skep("web", "--print")
	owner, stranger := newVisitor(t, link), newVisitor(t, link)
	const file = "/jobs/1/download?index=1&path=page.html"
	for _, path := range append([]string{"/jobs/1", file, "/usage.csv", "/metrics"}, pages...) {
		stranger.ask(http.StatusUnauthorized, path, "")
	}

	owner.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	header, _ := owner.ask(http.StatusSeeOther, link, "")
	if cookie, err := http.ParseSetCookie(header.Get("Set-Cookie")); err != nil || !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode {
		t.Errorf("the cookie is %v", cookie)
	}
	stranger.ask(http.StatusUnauthorized, link, "")
	header, body := owner.ask(http.StatusOK, "/jobs/1", "")
	if policy := header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") || strings.Contains(body, "hunter2") {
		t.Errorf("with the policy %q, the page is %s", policy, body)
	}
	header, body = owner.ask(http.StatusOK, file, "")
	if body != "<script>\n" || !strings.HasPrefix(header.Get("Content-Disposition"), "attachment") || header.Get("Content-Type") != "application/octet-stream" {
		t.Errorf("the file came as %v: %q", header, body)
	}
	owner.ask(http.StatusForbidden, "/jobs/2", "do=cancel", "Sec-Fetch-Site", "same-site")
	owner.ask(http.StatusForbidden, "/jobs/2", "do=cancel", "Origin", "http://127.0.0.1:1")

	token := s.skep("user", "add", "bob")
	stranger.ask(http.StatusOK, "/login", url.Values{"token": {token}, "next": {"//127.0.0.1:1/"}}.Encode())
	for _, path := range append([]string{"/nodes/" + node}, pages...) {
		if _, body := stranger.ask(http.StatusOK, path, ""); strings.Contains(body, "secret-plan") {
			t.Errorf("%s shows another user's job", path)
		}
	}
	for path, form := range map[string]string{"/jobs/1": "", file: "", "/jobs/1/tasks/1": "", "/jobs/2": "do=cancel"} {
		stranger.ask(http.StatusNotFound, path, form)
	}
	stranger.ask(http.StatusForbidden, "/nodes/"+node, "do=drain")
	if s.tasks("2")[0].State != "running" {
		t.Error("the job was cancelled")
	}
	s.skep("user", "revoke", token)
	stranger.ask(http.StatusUnauthorized, "/", "")
	owner.ask(http.StatusSeeOther, "/logout", "do=it")
	owner.ask(http.StatusUnauthorized, "/", "")
}
