/* Each file gives its test cases to library_tests.c. */
#pragma once

#include "tests/library/rig.h"

TCase *call_tests(void);
TCase *connecting_tests(void);
TCase *descriptor_tests(void);
TCase *fan_out_tests(void);
TCase *flow_scale_tests(void);
TCase *flow_tests(void);
TCase *frame_tests(void);
TCase *group_tests(void);
TCase *isolate_tests(void);
TCase *polling_tests(void);
TCase *port_tests(void);
TCase *post_tests(void);
TCase *process_tests(void);
TCase *queue_scale_tests(void);
TCase *queue_tests(void);
TCase *reconnecting_tests(void);
TCase *report_tests(void);
TCase *request_tests(void);
TCase *ring_tests(void);
TCase *service_tests(void);
TCase *stream_tests(void);
TCase *topic_scale_tests(void);
TCase *topic_tests(void);
TCase *value_tests(void);
