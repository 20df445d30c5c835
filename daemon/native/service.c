/* A module's services. This turns a table of methods into an interface, and gives each message to its
 * method's handler. The lower layers check both the interface and the messages. */
#include "daemon/isolate/names.h"
#include "daemon/native/params.h"
#include "daemon/native/ports.h"
#include "proto/writer.h"

#include <stdlib.h>

struct served_port {
    struct callback dispatch;          /* its context is this struct */
    const struct interface *interface; /* the port's */
    void *context;
    isom_handler *handlers[]; /* in the order of the interface's methods */
};

static void write_method(struct buffer *out, const isom_method *method) {
    size_t param_count = 0, error_count = 0;
    while (method->params && method->params[param_count].name)
        param_count++;
    while (method->errors && method->errors[error_count])
        error_count++;
    write_map(out, 5);
    put_text(out, "description", method->description);
    put_text(out, "returns", method->returns);
    write_text(out, "streams");
    write_bool(out, method->streams);
    write_text(out, "params");
    write_map(out, param_count);
    for (size_t index = 0; index < param_count; index++)
        put_text(out, method->params[index].name, method->params[index].type);
    write_text(out, "errors");
    write_array(out, error_count);
    for (size_t index = 0; index < error_count; index++)
        write_text(out, method->errors[index]);
}

static int write_interface(struct buffer *out, const isom_service *service) {
    if (!service || service->size != sizeof *service || !service->methods)
        return refuse_argument("the service must come from ISOM_SERVICE");
    for (size_t index = 0; index < service->method_count; index++)
        if (!service->methods[index].name || !service->methods[index].handler)
            return refuse_argument("entry %zu of the table of methods needs a name and a handler", index);
    write_map(out, 2);
    put_text(out, "description", service->description);
    write_text(out, "methods");
    write_map(out, service->method_count);
    for (size_t index = 0; index < service->method_count; index++) {
        write_text(out, service->methods[index].name);
        write_method(out, &service->methods[index]);
    }
    if (out->failed)
        return fault_no_memory(&this_event.fault);
    return validate_message(out->data, out->size, &this_event.fault);
}

static int compare_to_method(const void *name, const void *method) {
    return identifier_compare(*(const struct identifier *)name,
                              ((const struct interface_method *)method)->name);
}

static size_t index_of(const struct interface *interface, struct identifier name) {
    const struct interface_method *method =
        bsearch(&name, interface->methods, interface->method_count, sizeof *method, compare_to_method);
    assert(method);
    return (size_t)(method - interface->methods);
}

static int dispatch(isom_self *self, const isom_event *event, void *context) {
    const struct served_port *served = context;
    if (!event->method)
        return isom_fail(self, "a service's port has no handler for a notification; listen on another port");
    size_t index = index_of(served->interface, (struct identifier){event->method, event->method_size});
    scoped_buffer params = {0};
    if (!params_rewrite(&served->interface->methods[index], event->data, event->size, &params))
        return served->handlers[index](self, event, served->context);
    if (params.failed)
        return fault_no_memory(&this_event.fault);
    isom_event normalized = *event;
    normalized.data = params.data;
    normalized.size = params.size;
    return served->handlers[index](self, &normalized, served->context);
}

static int serve(isom_self *self, const char *name, const isom_service *service, void *context,
                 enum name_kind kind, uint32_t concurrency, iso_port *out) {
    scoped_buffer text = {0};
    int error = write_interface(&text, service);
    if (error)
        return error;
    struct served_port *served =
        isom_alloc(self, sizeof *served + service->method_count * sizeof *served->handlers);
    if (!served)
        return ISO_E_LIMIT;
    served->dispatch = (struct callback){dispatch, served};
    served->context = context;
    struct port *port;
    if ((error = ports_open(self, &served->dispatch, NULL, 0, &port)))
        return error;
    struct registration registration = {name ? name : "", name ? strlen(name) : 0, kind,
                                        .concurrency = concurrency, .interface = value_of_buffer(&text)};
    if ((error = isolate_register_name(port, &registration, &this_event.fault))) {
        struct fault cause = this_event.fault;
        isom_close(self, port->id);
        this_event.fault = cause;
        return error;
    }
    served->interface = relaxed_load(&port->interface);
    for (const isom_method *method = service->methods; method < service->methods + service->method_count;
         method++)
        served->handlers[index_of(served->interface, identifier_of(method->name))] = method->handler;
    if (out)
        *out = port->id;
    return 0;
}

int isom_serve(isom_self *self, const char *name, const isom_service *service, void *context, iso_port *out) {
    return serve(self, name, service, context, NAME_SINGLE, 0, out);
}

int isom_serve_pool(isom_self *self, const char *name, const isom_service *service, void *context,
                    uint32_t concurrency, iso_port *out) {
    return serve(self, name, service, context, NAME_POOL, concurrency, out);
}
