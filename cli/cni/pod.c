#include "cli/cni/pod.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "base/system.h"
#include "proxy/http1/parse.h"
#include "rules/url.h"

enum {
    TIMEOUT = 10, /* seconds, for each step */
    MAX_TOKEN = 64 * 1024,
    MAX_ANSWER = 8 * 1024 * 1024,
    READ_SIZE = 16 * 1024
};

static int dial(const struct url *url, struct error *error)
{
    struct addrinfo *found = NULL;
    struct timeval timeout = {.tv_sec = TIMEOUT};
    char port[sizeof("65535")];
    int fd = -1;

    snprintf(port, sizeof(port), "%u", url->port);
    if (getaddrinfo(url->host.name, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) !=
        0)
        error_set(error, "cannot resolve the API server's name %s", url->host.name);
    for (const struct addrinfo *one = found; one && fd < 0; one = one->ai_next) {
        fd = socket(one->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
        if (fd < 0 || connect(fd, one->ai_addr, one->ai_addrlen) != 0) {
            error_system(error, "reach the API server at %s", url->host.name);
            system_close(&fd);
        }
    }
    if (found)
        freeaddrinfo(found);
    return fd;
}

/* Sends the request in `message`, and replaces it with the response. */
static bool exchange_over_tls(int fd, const struct host *host, const char *ca_file,
                              struct buffer *message, struct error *error)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *tls = context && SSL_CTX_load_verify_file(context, ca_file) ? SSL_new(context) : NULL;

    /* As in Kubernetes' own clients, the cluster's CA need not be a root, and the CN is ignored. */
    if (tls) {
        SSL_set_verify(tls, SSL_VERIFY_PEER, NULL);
        X509_VERIFY_PARAM_set_flags(SSL_get0_param(tls), X509_V_FLAG_PARTIAL_CHAIN);
        SSL_set_hostflags(tls, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    }
    bool sent = tls && SSL_set_fd(tls, fd) && SSL_set1_host(tls, host->name) &&
                (host->address.family || SSL_set_tlsext_host_name(tls, host->name)) &&
                SSL_connect(tls) == 1 &&
                SSL_write(tls, buffer_span(message).data, (int)buffer_length(message)) > 0;
    const char *problem = ERR_reason_error_string(ERR_peek_last_error());
    buffer_clear(message);
    for (int count; sent && buffer_length(message) < MAX_ANSWER &&
                    (count = SSL_read(tls, buffer_reserve(message, READ_SIZE), READ_SIZE)) > 0;)
        buffer_commit(message, (size_t)count);
    SSL_free(tls);
    SSL_CTX_free(context);
    return sent ||
           error_set(error, "cannot make a TLS connection to the API server with the CA in %s: %s",
                     ca_file, problem ? problem : "no answer");
}

/* Uses HTTP/1.0, so that the response is not chunked and ends when the connection closes. */
static bool write_request(const json_t *api, const struct url *url, const struct pod_name *name,
                          struct buffer *out, struct error *error)
{
    const char *path = json_get_string(api, "token_file");
    struct buffer content = {0};
    char authority[AUTHORITY_TEXT];
    bool read = system_read_file(path, MAX_TOKEN, &content) ||
                error_system(error, "read the token %s", path);
    struct span token = buffer_span(&content);

    buffer_add_text(out, "GET /api/v1/namespaces/");
    buffer_add_escaped(out, span_of(name->namespace), "/?#%");
    buffer_add_text(out, "/pods/");
    buffer_add_escaped(out, span_of(name->name), "/?#%");
    buffer_format(
        out,
        " HTTP/1.0\r\nHost: %s\r\nAccept: application/json\r\nAuthorization: Bearer %.*s\r\n\r\n",
        host_format(&url->host, url->port, authority),
        SPAN_ARGS(span_first(token, span_find(token, "\r\n"))));
    buffer_free(&content);
    return read;
}

static json_t *read_answer(struct buffer *answer, const struct pod_name *name, struct error *error)
{
    struct arena arena = {0};
    struct head head = {0};
    bool has_head = parse_response(&(struct scanner){0}, answer, &arena, span_of("GET"), &head) ==
                    PARSE_COMPLETE;
    json_t *pod = json_parse_object(buffer_span(answer), "the API server's answer", error);
    const char *uid = json_get_string(json_object_get(pod, "metadata"), "uid");

    arena_free(&arena);
    if (!has_head || head.status != 200)
        error_set(error, "the API server did not return the pod %s/%s: %d %.*s", name->namespace,
                  name->name, head.status, SPAN_ARGS(span_of(json_get_string(pod, "message"))));
    else if (pod && (!uid || (name->uid && strcmp(uid, name->uid) != 0)))
        error_set(error,
                  "the API server has another pod called %s/%s; a static pod belongs in an exempt "
                  "namespace",
                  name->namespace, name->name);
    else
        return pod;
    json_decref(pod);
    return NULL;
}

json_t *pod_fetch(const json_t *api, const struct pod_name *name, struct error *error)
{
    struct buffer message = {0};
    struct url url;
    json_t *pod = NULL;
    int fd = -1;

    if (url_parse(span_of(json_get_string(api, "server")), &url) || url.scheme != SCHEME_HTTPS)
        error_set(error, "\"server\" must be a URL such as https://10.96.0.1:443");
    else if (write_request(api, &url, name, &message, error) && (fd = dial(&url, error)) >= 0 &&
             exchange_over_tls(fd, &url.host, json_get_string(api, "ca_file"), &message, error))
        pod = read_answer(&message, name, error);
    system_close(&fd);
    buffer_free(&message);
    return pod;
}

/* Runtimes grant CAP_NET_RAW unless the container drops it. */
static void add_capabilities(const json_t *container, json_t *list)
{
    const json_t *context = json_object_get(container, "securityContext");
    const json_t *changes = json_object_get(context, "capabilities"),
                 *dropped = json_object_get(changes, "drop");

    if (json_get_bool(context, "privileged"))
        json_array_append_new(list, json_string("ALL"));
    if (!json_array_has_string(dropped, "ALL") && !json_array_has_string(dropped, "NET_RAW"))
        json_array_append_new(list, json_string("NET_RAW"));
    json_array_extend(list, json_object_get(changes, "add"));
}

/*
 * Skips a port that is given by name, since that refers to one of the container's declared ports.
 */
static void add_port(const json_t *object, const char *key, json_t *list)
{
    json_t *port = json_object_get(object, key);

    JSON_FOREACH (known, list)
        if (json_equal(known, port))
            return;
    if (json_is_integer(port))
        json_array_append(list, port);
}

static void add_ports(const json_t *container, json_t *list)
{
    static const char *const actions[] = {"httpGet", "tcpSocket", "grpc"};
    const json_t *lifecycle = json_object_get(container, "lifecycle");
    const json_t *handlers[] = {
        json_object_get(container, "startupProbe"), json_object_get(container, "livenessProbe"),
        json_object_get(container, "readinessProbe"), json_object_get(lifecycle, "postStart"),
        json_object_get(lifecycle, "preStop")};

    JSON_FOREACH (port, json_object_get(container, "ports"))
        if (!json_get_string(port, "protocol") ||
            strcmp(json_get_string(port, "protocol"), "TCP") == 0)
            add_port(port, "containerPort", list);
    for (size_t i = 0; i < COUNT(handlers); i++)
        for (size_t j = 0; j < COUNT(actions); j++)
            add_port(json_object_get(handlers[i], actions[j]), "port", list);
}

void pod_describe(const json_t *pod, bool with_ports, json_t *request)
{
    static const char *const kinds[] = {"initContainers", "containers", "ephemeralContainers"};
    const json_t *spec = json_object_get(pod, "spec");
    json_t *capabilities = json_ensure_array(request, "capabilities");

    for (size_t i = 0; i < COUNT(kinds); i++) {
        JSON_FOREACH (container, json_object_get(spec, kinds[i])) {
            add_capabilities(container, capabilities);
            if (with_ports)
                add_ports(container, json_ensure_array(request, "inbound"));
        }
    }
    json_array_extend(json_ensure_array(request, "search"),
                      json_object_get(json_object_get(spec, "dnsConfig"), "searches"));
}
