package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers/local"
)

const (
	smallBody, largeBody = 1 << 10, 256 << 20
	stalledViewers       = 200
)

// benchPreviews has a private preview and nginx proxy one and the same server. Its sandbox is of the provider host,
// because nginx could not reach it in a network of its own. The way from the worker to the viewer is the same as on local.
func benchPreviews(l *lab) error {
	const added, share = "Time that a preview adds to a request, over nginx", "Throughput of a preview, against nginx"
	if err := require("nginx", "install Debian's nginx-light, and put /usr/sbin on PATH"); err != nil {
		l.judge(added, math.NaN(), atMost, 2, " ms")
		l.judge(share, math.NaN(), atLeast, 0.25, "×")
		return err
	}
	server := freeAddress()
	ours, err := l.startPreview(server)
	if err != nil {
		return err
	}
	nginx, err := l.startNginx(server)
	if err != nil {
		return err
	}
	for _, s := range []site{{name: "direct", address: server}, nginx, ours.site} {
		err := errors.Join(
			l.latency("Request for 1 KiB: "+s.name, 2000, func() error { return s.get(l, smallBody) }),
			l.rate("Download of 256 MiB: "+s.name, "MB", func() (int, error) { return largeBody / 1_000_000, s.get(l, largeBody) }))
		if err != nil {
			return err
		}
	}
	l.judge(added, l.median("Request for 1 KiB: preview")-l.median("Request for 1 KiB: nginx"), atMost, 2, " ms")
	l.compare(share, "Download of 256 MiB: preview", "Download of 256 MiB: nginx", atLeast, 0.25)
	return ours.measureStalled(l)
}

// site is a way to the server.
type site struct{ name, address, host, cookie string }

func (s site) request(l *lab, size int) (*http.Request, error) {
	request, err := http.NewRequestWithContext(l.ctx, http.MethodGet, fmt.Sprintf("http://%s/%d", s.address, size), nil)
	if err == nil && s.host != "" {
		request.Host = s.host
		request.Header.Set("Cookie", s.cookie)
	}
	return request, err
}

// sink is large, so that the client's reads are not what is measured.
var sink = make([]byte, 256<<10)

func (s site) get(l *lab, size int) error {
	request, err := s.request(l, size)
	if err != nil {
		return err
	}
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	got, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, response.Body, sink)
	if err == nil && (response.StatusCode != http.StatusOK || got != int64(size)) {
		err = fmt.Errorf("%s answered %s with %d bytes", s.name, response.Status, got)
	}
	return err
}

// preview is a site, and the processes that its bytes pass through.
type preview struct {
	site
	through []*process
}

func (l *lab) startPreview(server string) (p preview, _ error) {
	self, err := os.Executable()
	if err != nil {
		return p, err
	}
	m, err := l.startMesh(syncAlways)
	if err != nil {
		return p, err
	}
	worker, err := m.startRole("adapter-worker",
		m.program("adapter-worker", "--provider", local.HostName, "--data", filepath.Join(l.dir, "host"), "--share", filepath.Dir(self)))
	if err != nil {
		return p, err
	}
	bridge, bridgeURL, err := m.startBridge()
	if err != nil {
		return p, err
	}
	created, err := m.Create(l.ctx, contract.CreateRequest{Provider: local.HostName})
	if err != nil {
		return p, err
	}
	id := created.Environment.ID
	l.onClose(func() { _, _ = m.Destroy(l.ctx, id) }) // A sandbox that stays ends with its directory.
	port, _ := strconv.Atoi(portOf(server))
	service := contract.PutServiceRequest{EnvironmentID: id, Name: "site", Command: shellword.Join(self, "site", server), Port: port}
	if _, err := m.PutService(l.ctx, service); err != nil {
		return p, err
	}
	exposed, err := m.ExposePort(l.ctx, contract.ExposeRequest{EnvironmentID: id, Port: port})
	if err != nil {
		return p, err
	}
	link, err := url.Parse(exposed.URL)
	if err != nil {
		return p, err
	}
	cookie := "__Host-agentmesh-preview=" + link.Query().Get("agentmesh_token")
	return preview{site{"preview", "127.0.0.1:" + portOf(bridgeURL), link.Host, cookie}, []*process{bridge, worker}}, nil
}

// measureStalled has viewers ask for a large body and read none of it.
func (p preview) measureStalled(l *lab) error {
	resident := func() (total float64) {
		for _, process := range p.through {
			total += process.resident()
		}
		return total
	}
	before := resident()
	for range stalledViewers {
		conn, err := new(net.Dialer).DialContext(l.ctx, "tcp", p.address)
		if err != nil {
			return err
		}
		defer conn.Close()
		request, err := p.request(l, largeBody)
		if err != nil {
			return err
		}
		if err := request.Write(conn); err != nil {
			return err
		}
	}
	if err := l.sleep(8 * time.Second); err != nil { // Every buffer on the way fills, and no viewer is dropped yet.
		return err
	}
	l.note("Memory of the bridge and the worker for each stalled viewer", "kB", (resident()-before)/stalledViewers/1e3)
	return l.latency("Request for 1 KiB beside 200 stalled viewers: preview", 2000, func() error { return p.get(l, smallBody) })
}

// nginxConfig keeps connections to the server and passes replies on as they come, as a preview does. Its buffer has the same size too.
const nginxConfig = `daemon off; master_process off; pid %[1]s/nginx.pid; error_log stderr;
events {}
http {
	access_log off; keepalive_requests 1000000;
	client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	upstream site { server %[2]s; keepalive 8; keepalive_requests 1000000; }
	server {
		listen %[3]s;
		location / {
			proxy_pass http://site; proxy_http_version 1.1; proxy_set_header Connection "";
			proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;
		}
	}
}`

func (l *lab) startNginx(server string) (site, error) {
	address, config := freeAddress(), filepath.Join(l.dir, "nginx.conf")
	if err := os.WriteFile(config, fmt.Appendf(nil, nginxConfig, l.dir, server, address), 0o600); err != nil {
		return site{}, err
	}
	_, err := l.start("nginx", l.command("nginx", "-e", "stderr", "-c", config), listening(address))
	return site{name: "nginx", address: address}, err
}

// serveSite answers GET /N with N bytes.
func serveSite(args []string) error {
	piece := bytes.Repeat([]byte("x"), 1<<20)
	return http.ListenAndServe(args[0], http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Content-Length", strconv.Itoa(size))
		w.Header().Set("Content-Type", "application/octet-stream")
		for ; size > 0; size -= len(piece) {
			if _, err := w.Write(piece[:min(size, len(piece))]); err != nil {
				return
			}
		}
	}))
}
