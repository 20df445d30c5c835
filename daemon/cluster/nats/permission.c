#include "daemon/cluster/nats/permission.h"

#include "daemon/cluster/wire/subject.h"

#include <stdio.h>

static const struct permission_rule {
    bool is_publish;
    const char *prefix;      /* of the subjects */
    const char *wildcard;    /* ends the advice; for a subscription, the node's name comes before it */
    const char *consequence; /* of a denial */
} rules[PERMISSION_COUNT] = {
    [PERMISSION_SEND_HELLOS] = {true, SUBJECT_HELLO, "", "it cannot join the cluster"},
    [PERMISSION_SEND_PACKETS] = {true, SUBJECT_NODES, ">", "it cannot reach that node"},
    [PERMISSION_SEND_TOPICS] = {true, SUBJECT_TOPICS, ">", "plain NATS clients do not hear the topic"},
    [PERMISSION_SEND_ANSWERS] = {true, "", "that client's reply subjects, usually _INBOX.>",
                                 "a plain NATS client gets no answer"},
    [PERMISSION_RECEIVE_HELLOS] = {false, SUBJECT_HELLO, "", "it cannot join the cluster"},
    [PERMISSION_RECEIVE_PACKETS] = {false, SUBJECT_NODES, ".*", "other nodes cannot reach it"},
    [PERMISSION_RECEIVE_PLAIN] = {false, SUBJECT_NAMES, ".>", "plain NATS clients cannot reach it"},
};

#define PUBLISH_DENIED "Permissions Violation for Publish to \""
#define SUBSCRIPTION_DENIED "Permissions Violation for Subscription to \""

bool violation_parse(struct violation *out, const char *error) {
    bool is_publish = strstr(error, PUBLISH_DENIED);
    if (!is_publish && !strstr(error, SUBSCRIPTION_DENIED))
        return false;
    const char *subject = strchr(error, '"') + 1;
    snprintf(out->subject, sizeof out->subject, "%.*s", (int)strcspn(subject, "\""), subject);
    for (out->permission = 0; out->permission < PERMISSION_COUNT; out->permission++)
        if (rules[out->permission].is_publish == is_publish &&
            subject_starts_with(subject, rules[out->permission].prefix))
            return true;
    return false;
}

void violation_explain(const struct violation *violation, const char *server, const char *node,
                       struct fault *fault) {
    const struct permission_rule *rule = &rules[violation->permission];
    const char *verb = rule->is_publish ? "publish" : "subscribe";
    fault_format(fault, ISO_E_DENIED,
                 "NATS at %s denies this daemon permission to %s to \"%s\", so %s; allow its NATS user to %s "
                 "to %s%s%s",
                 server, verb, violation->subject, rule->consequence, verb, rule->prefix,
                 !rule->is_publish && *rule->wildcard ? node : "", rule->wildcard);
}
