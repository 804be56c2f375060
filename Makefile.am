AM_CPPFLAGS = -D_GNU_SOURCE -DCARES_NO_DEPRECATED -DPKGDATADIR='"$(pkgdatadir)"' $(DEPS_CFLAGS) \
	$(HARDEN_CPPFLAGS)
AM_CFLAGS = -std=gnu17 -pthread -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes \
	-Wmissing-prototypes -Wvla -Wno-missing-field-initializers -UNDEBUG $(HARDEN_CFLAGS)
AM_LDFLAGS = $(HARDEN_LDFLAGS)
LDADD = libpostern.a $(DEPS_LIBS)
if WERROR
AM_CFLAGS += -Werror
endif
if SANITIZERS
AM_CFLAGS += -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
endif

bin_PROGRAMS = postern
postern_SOURCES = \
	cli/ca.c cli/check.c cli/check.h cli/commands.h cli/complete.c cli/flags.c cli/flags.h \
	cli/help.c cli/help.h cli/main.c cli/presets.c cli/probe.c cli/reload.c cli/replay.c \
	cli/request.c cli/request.h cli/run.c cli/sandbox.c cli/sandbox_help.c cli/sandbox_help.h \
	cli/sandbox_output.c cli/sandbox_output.h cli/serve.c cli/squid.c \
	cli/cni/install.c cli/cni/install.h cli/cni/plugin.c cli/cni/pod.c cli/cni/pod.h \
	cli/cni/settings.c cli/cni/settings.h \
	cli/log/command.c cli/log/findings.c cli/log/findings.h cli/log/known.c cli/log/known.h \
	cli/log/learn.c cli/log/learn.h cli/log/needs.c cli/log/needs.h cli/log/packages.c \
	cli/log/page.c cli/log/purl.c cli/log/purl.h cli/log/query.h cli/log/recall.c cli/log/recall.h \
	cli/log/report.c cli/log/sbom.c cli/log/show.c cli/log/suggest.c cli/log/text.c cli/log/text.h \
	cli/log/verify.c \
	cli/oci/config.c cli/oci/config.h cli/oci/hook.c cli/oci/options.c cli/oci/options.h \
	cli/oci/runtime.c

ARFLAGS = cr
noinst_LIBRARIES = libpostern.a
libpostern_a_SOURCES = \
	base/address.c base/address.h base/base64.c base/base64.h base/broker.c base/broker.h \
	base/buffer.c base/buffer.h base/channel.c base/channel.h base/cursor.c base/cursor.h \
	base/date.c base/date.h base/door.c base/door.h base/error.c base/error.h base/json.c \
	base/json.h base/lasting.c base/lasting.h base/machine.c base/machine.h base/members.c \
	base/members.h base/memory.c base/memory.h base/memory_limit.c base/memory_limit.h \
	base/period.c base/period.h base/privileges.c base/privileges.h base/quantity.c \
	base/quantity.h base/reason.c base/reason.h base/sha256.c base/sha256.h base/span.c \
	base/span.h base/spelling.c base/spelling.h base/system.c base/system.h base/table.c \
	base/table.h \
	rules/acl.c rules/acl.h rules/engine.c rules/engine.h rules/explain.c rules/explain.h \
	rules/facts.h rules/host.c rules/host.h rules/inspection.c rules/inspection.h rules/lint.c \
	rules/lint.h rules/load.h rules/outline.c rules/outline.h rules/path.c rules/path.h \
	rules/policy.c rules/policy.h rules/regex.c rules/regex.h rules/secret.c rules/secret.h \
	rules/sources.c rules/special.c rules/special.h rules/url.c rules/url.h \
	rules/packages/advisories.c rules/packages/apt.c rules/packages/catalog.c \
	rules/packages/catalog.h rules/packages/claim.c rules/packages/conda.c rules/packages/crates.c \
	rules/packages/ecosystem.c rules/packages/ecosystem.h rules/packages/go.c \
	rules/packages/maven.c rules/packages/npm.c rules/packages/npm_settings.c \
	rules/packages/npm_settings.h rules/packages/pep440.c rules/packages/pypi.c \
	rules/packages/recognize.c rules/packages/recognize.h rules/packages/semver.c \
	rules/packages/stock.c rules/packages/stock.h rules/packages/versions.c \
	rules/packages/versions.h rules/packages/walk.c rules/packages/walk.h \
	rules/squid/acls.c rules/squid/config.h rules/squid/ignored.c rules/squid/load.c \
	rules/squid/logs.c rules/squid/parser.h rules/squid/ports.c rules/squid/reader.c \
	rules/squid/refine.c \
	rules/yaml/compiler.h rules/yaml/document.c rules/yaml/document.h rules/yaml/entry.c \
	rules/yaml/load.c rules/yaml/packages.c rules/yaml/peers.c rules/yaml/presets.c \
	rules/yaml/presets.h rules/yaml/secrets.c rules/yaml/settings.c rules/yaml/write.c \
	rules/yaml/write.h \
	audit/chain.c audit/chain.h audit/file.c audit/file.h audit/flood.c audit/flood.h \
	audit/record.c audit/record.h audit/space.c audit/space.h audit/writer.c audit/writer.h \
	audit/read/entry.c audit/read/entry.h audit/read/reader.c audit/read/reader.h \
	audit/read/roll.c audit/read/roll.h audit/read/selection.c audit/read/selection.h \
	audit/read/source.c audit/read/source.h audit/read/summary.c audit/read/summary.h \
	audit/read/timeline.c audit/read/timeline.h audit/read/verifier.c audit/read/verifier.h \
	proxy/budget.c proxy/budget.h proxy/client.c proxy/client.h proxy/commons.c proxy/commons.h \
	proxy/crew.c proxy/crew.h proxy/doorman.c proxy/doorman.h proxy/exchange.c proxy/exchange.h \
	proxy/gate.c proxy/gate.h proxy/journal.c proxy/journal.h proxy/ledger.c proxy/ledger.h \
	proxy/lobby.c proxy/lobby.h proxy/lodger.c proxy/lodger.h proxy/log_share.c proxy/log_share.h \
	proxy/meter.c proxy/meter.h proxy/metrics.c proxy/metrics.h proxy/overrides.c \
	proxy/overrides.h proxy/packets.c proxy/packets.h proxy/passage.c proxy/passage.h \
	proxy/reclaim.c proxy/reclaim.h proxy/request.c proxy/request.h proxy/sandbox.c \
	proxy/sandbox.h proxy/trimmer.c proxy/trimmer.h proxy/tunnel.c proxy/tunnel.h \
	proxy/unix_refusals.c proxy/unix_refusals.h proxy/veil.c proxy/veil.h proxy/worker.c \
	proxy/worker.h \
	proxy/dns/message.c proxy/dns/message.h proxy/dns/names.c proxy/dns/names.h \
	proxy/dns/record_lookup.c proxy/dns/record_lookup.h proxy/dns/record_rules.c \
	proxy/dns/record_rules.h proxy/dns/records.c proxy/dns/records.h proxy/dns/server.c \
	proxy/dns/server.h \
	proxy/http/body.c proxy/http/body.h proxy/http/gzip.c proxy/http/gzip.h proxy/http/message.c \
	proxy/http/message.h proxy/http/origin.c proxy/http/parse.c proxy/http/parse.h \
	proxy/http/refusal.c proxy/http/refusal.h proxy/http/server.c proxy/http/server.h \
	proxy/http/target.c proxy/http/target.h proxy/http/write.c proxy/http/write.h \
	proxy/http2/call.c proxy/http2/call.h proxy/http2/common.c proxy/http2/common.h \
	proxy/http2/origin.c proxy/http2/origin.h proxy/http2/server.c proxy/http2/server.h \
	proxy/io/library_memory.c proxy/io/library_memory.h proxy/io/loop.c proxy/io/loop.h \
	proxy/io/pace.c proxy/io/pace.h proxy/io/relay.c proxy/io/relay.h proxy/io/stream.c \
	proxy/io/stream.h \
	proxy/packages/clerk.c proxy/packages/clerk.h proxy/packages/desk.h proxy/packages/file.c \
	proxy/packages/index.c proxy/packages/legs.c proxy/packages/pantry.c proxy/packages/pantry.h \
	proxy/packages/spool.c proxy/packages/spool.h proxy/packages/upstream_request.c \
	proxy/packages/upstream_request.h \
	proxy/pages/denials.c proxy/pages/denials.h proxy/pages/pages.c proxy/pages/pages.h \
	proxy/pages/policy.c proxy/pages/sheet.c proxy/pages/sheet.h \
	proxy/squid/access_log.c proxy/squid/access_log.h proxy/squid/manners.c proxy/squid/manners.h \
	proxy/tls/authority.c proxy/tls/authority.h proxy/tls/context.c proxy/tls/context.h \
	proxy/tls/hello.c proxy/tls/hello.h \
	proxy/upstream/client_certificate.c proxy/upstream/client_certificate.h \
	proxy/upstream/connect.c proxy/upstream/connect.h proxy/upstream/dial.c proxy/upstream/dial.h \
	proxy/upstream/dns_client.c proxy/upstream/dns_client.h proxy/upstream/late_answer.c \
	proxy/upstream/late_answer.h proxy/upstream/pool.c proxy/upstream/pool.h \
	proxy/upstream/resolver.c proxy/upstream/resolver.h proxy/upstream/resolver_sockets.c \
	proxy/upstream/resolver_sockets.h proxy/upstream/route_monitor.c \
	proxy/upstream/route_monitor.h \
	netns/command.c netns/fence.c netns/fence.h netns/init.c netns/init.h netns/job.c netns/job.h \
	netns/launch.c netns/launch.h netns/links.c netns/links.h netns/messages.c netns/messages.h \
	netns/mountinfo.c netns/mountinfo.h netns/namespace.c netns/namespace.h netns/netlink.c \
	netns/netlink.h netns/network.c netns/network.h netns/nftables.c netns/nftables.h \
	netns/path_walk.c netns/path_walk.h netns/replica.c netns/replica.h netns/sever.c \
	netns/sever.h netns/shared_sockets.c netns/shared_sockets.h netns/socket_filter.c \
	netns/socket_filter.h netns/socket_supervisor.c netns/socket_supervisor.h netns/survey.c \
	netns/survey.h netns/tamper.c netns/tamper.h netns/unix_diag.c netns/unix_diag.h netns/users.c \
	netns/users.h netns/view.c netns/view.h netns/workload.c netns/workload.h \
	manager/account.c manager/account.h manager/capture.c manager/capture.h manager/certificates.c \
	manager/certificates.h manager/control.c manager/control.h manager/environment.c \
	manager/environment.h manager/exec.c manager/exec.h manager/heartbeat.c manager/heartbeat.h \
	manager/naming.c manager/naming.h manager/notices.c manager/notices.h manager/policy_files.c \
	manager/policy_files.h manager/proxy_process.c manager/proxy_process.h manager/proxy_user.c \
	manager/proxy_user.h manager/redaction.c manager/redaction.h manager/run.c manager/run.h \
	manager/run_service.c manager/run_service.h manager/serve.c manager/serve.h \
	manager/serve_service.c manager/serve_service.h manager/service.c manager/service.h \
	manager/squid_files.c manager/squid_files.h manager/state.c manager/state.h manager/trust.c \
	manager/trust.h manager/watchdog.c manager/watchdog.h \
	manager/probe/attempt.c manager/probe/attempt.h manager/probe/canary.c manager/probe/canary.h \
	manager/probe/of_run.c manager/probe/of_sandbox.c manager/probe/probe.h manager/probe/trials.c \
	manager/probe/trials.h \
	manager/sandboxes/description.c manager/sandboxes/description.h manager/sandboxes/grant.c \
	manager/sandboxes/grant.h manager/sandboxes/kit.c manager/sandboxes/kit.h \
	manager/sandboxes/lodging.c manager/sandboxes/lodging.h manager/sandboxes/registry.c \
	manager/sandboxes/registry.h manager/sandboxes/requests.c manager/sandboxes/requests.h \
	manager/sandboxes/resident.c manager/sandboxes/resident.h manager/sandboxes/site.c \
	manager/sandboxes/site.h

apparmordir = $(pkgdatadir)/apparmor
apparmor_DATA = deploy/apparmor/postern
systemdunitdir = $(prefix)/lib/systemd/system
systemdunit_DATA = deploy/systemd/postern.service deploy/systemd/postern-sandboxes.service
podmandir = $(pkgdatadir)/podman
podman_DATA = deploy/podman/postern.json
CLEANFILES = $(apparmor_DATA) $(systemdunit_DATA) $(podman_DATA)
fill_in = $(AM_V_GEN)$(MKDIR_P) $(@D) && \
	sed 's|@bindir[@]|$(bindir)|; s|@docdir[@]|$(docdir)|' $(srcdir)/$@.in >$@
deploy/apparmor/postern: deploy/apparmor/postern.in Makefile
	$(fill_in)
deploy/systemd/postern.service: deploy/systemd/postern.service.in Makefile
	$(fill_in)
deploy/systemd/postern-sandboxes.service: deploy/systemd/postern-sandboxes.service.in Makefile
	$(fill_in)
deploy/podman/postern.json: deploy/podman/postern.json.in Makefile
	$(fill_in)

bashcompletiondir = $(datadir)/bash-completion/completions
dist_bashcompletion_DATA = deploy/completion/postern
zshcompletiondir = $(datadir)/zsh/site-functions
dist_zshcompletion_DATA = deploy/completion/_postern
dist_pkgdata_DATA = deploy/schema/policy.schema.json

man_MANS = postern-policy.5
if NATIVE
man_MANS += postern.1
endif
CLEANFILES += $(man_MANS)
make_page = $(AM_V_GEN)$(AWK) -v version='$(VERSION)' -v docdir='$(docdir)' \
	-v program=./postern$(EXEEXT) -f $(srcdir)/deploy/man/roff.awk
postern.1: postern$(EXEEXT) deploy/man/roff.awk deploy/man/commands.awk Makefile
	$(make_page) -f $(srcdir)/deploy/man/commands.awk >$@
postern-policy.5: docs/policy.md deploy/man/roff.awk deploy/man/policy.awk Makefile
	$(make_page) -f $(srcdir)/deploy/man/policy.awk $(srcdir)/docs/policy.md >$@
.DELETE_ON_ERROR:

install-exec-hook:
	cd $(DESTDIR)$(bindir) && rm -f postern-runtime && $(LN_S) postern postern-runtime
uninstall-hook:
	rm -f $(DESTDIR)$(bindir)/postern-runtime

fuzz_targets = \
	tests/fuzz/control.c tests/fuzz/fuzz.c tests/fuzz/fuzz.h tests/fuzz/http.c tests/fuzz/inquiry.c \
	tests/fuzz/lockfile.c tests/fuzz/log.c tests/fuzz/metadata.c tests/fuzz/policy.c \
	tests/fuzz/url.c tests/fuzz/wire.c

if HAVE_CMOCKA
check_PROGRAMS = unit-tests
unit_tests_SOURCES = \
	tests/unit/audit.c tests/unit/base.c tests/unit/confinement.c tests/unit/corpus.c \
	tests/unit/engine.c tests/unit/http.c tests/unit/loaders.c tests/unit/main.c \
	tests/unit/names.c tests/unit/pace.c tests/unit/packages.c tests/unit/regex.c \
	tests/unit/unit.h tests/unit/watchdog.c tests/unit/wire.c \
	$(fuzz_targets)
unit_tests_LDADD = $(LDADD) $(CMOCKA_LIBS)
TESTS = unit-tests
endif

EXTRA_PROGRAMS = fuzzer bench-load bench-decide
fuzzer_SOURCES = tests/fuzz/main.c $(fuzz_targets)
fuzzer_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer
bench_load_SOURCES = tests/bench/load.c
bench_decide_SOURCES = tests/bench/decide.c

nobase_dist_doc_DATA = README.md \
	docs/agent.md docs/architecture.md docs/audit-log.md docs/control.md docs/development.md \
	docs/dify.md docs/install.md docs/kubernetes.md docs/learn.md docs/log.md docs/packages.md \
	docs/policy.md docs/probe.md docs/run.md docs/runtimes.md docs/sandboxes.md docs/secrets.md \
	docs/security.md docs/serve.md docs/sharing.md docs/squid.md docs/standards.md
nobase_dist_doc_DATA += CONTRIBUTING.md SECURITY.md docs/report.png docs/performance.md \
	docs/performance.svg docs/soak.md
EXTRA_DIST = .ci/run .clang-format .clang-tidy .dockerignore .flake8 dev tests \
	deploy/apparmor/postern.in deploy/container deploy/debian deploy/dify deploy/kubernetes \
	deploy/man deploy/podman/postern.json.in deploy/systemd/postern.service.in \
	deploy/systemd/postern-sandboxes.service.in

# tests/ is taken whole, with whatever was built in it.
dist-hook:
	find $(distdir)/tests \( -name '*.o' -o -name .deps -o -name .dirstamp -o -name __pycache__ \) \
		-prune -exec rm -rf {} +
