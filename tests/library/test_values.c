/* The functions that need no client. */
#include "config.h"

#include "tests/library/library_tests.h"

#include <pthread.h>

START_TEST(the_version_is_the_packages) {
    ck_assert_str_eq(iso_version(), PACKAGE_VERSION);
}
END_TEST

START_TEST(each_code_is_named_as_on_the_wire) {
#define CHECK_NAME(constant, value, code) ck_assert_str_eq(iso_strerror(constant), code);
    ISO_ERRORS(CHECK_NAME)
    ck_assert_str_eq(iso_strerror(0), "ok");
    ck_assert_ptr_nonnull(iso_strerror(-1000));
}
END_TEST

START_TEST(json_comes_back_as_it_went_in) {
    const char json[] = "{\"big\":18446744073709551615,\"to\":{\"$port\":7},\"all\":[1.0,null,\"\\u0000\"]}";
    void *msgpack;
    size_t size;
    char *back;
    assert_ok(NULL, iso_json_to_msgpack(BYTES(json), &msgpack, &size));
    assert_ok(NULL, iso_msgpack_to_json(keep(msgpack), size, &back));
    ck_assert_str_eq(keep(back), json);
}
END_TEST

START_TEST(json_is_read_up_to_its_size_with_a_bom_and_crlf) {
    void *msgpack;
    size_t size;
    assert_ok(NULL, iso_json_to_msgpack("\xef\xbb\xbf[1,\r\n2]\r\nnot this", 12, &msgpack, &size));
    ck_assert_uint_eq(size, 3);
    ck_assert_mem_eq(keep(msgpack), "\x92\x01\x02", size);
}
END_TEST

START_TEST(a_failed_conversion_names_the_place_and_gives_nothing) {
    void *msgpack = &msgpack;
    size_t size = 1;
    assert_fails(NULL, iso_json_to_msgpack(BYTES("[1,\n  ?]"), &msgpack, &size), ISO_E_INVALID, "line 2");
    ck_assert(!msgpack && !size);
    assert_fails(NULL, iso_json_to_msgpack(NULL, 0, &msgpack, &size), ISO_E_INVALID, "line 1");

    char *json = rig_folder;
    assert_fails(NULL, iso_msgpack_to_json(BYTES("\x92\x01"), &json), ISO_E_INVALID, "byte");
    ck_assert_ptr_null(json);
    assert_fails(NULL, iso_msgpack_to_json(NULL, 0, &json), ISO_E_INVALID, "no value");
}
END_TEST

START_TEST(ports_and_capabilities_pack_as_their_ext_types) {
    uint8_t port[ISO_PACKED_SIZE], capability[ISO_PACKED_SIZE];
    iso_pack_port(0x0102030405, port);
    iso_pack_capability(UINT64_MAX - 1, capability);
    ck_assert_mem_eq(port, "\xd7\x01\0\0\0\x01\x02\x03\x04\x05", sizeof port);
    ck_assert_mem_eq(capability, "\xd7\x02\xff\xff\xff\xff\xff\xff\xff\xfe", sizeof capability);

    uint64_t value;
    assert_ok(NULL, iso_unpack_port(port, sizeof port, &value));
    ck_assert_uint_eq(value, 0x0102030405);
    assert_ok(NULL, iso_unpack_capability(capability, sizeof capability, &value));
    ck_assert_uint_eq(value, UINT64_MAX - 1);
    assert_ok(NULL, iso_unpack_port(BYTES("\xc7\x08\x01\0\0\0\0\0\0\0\x09 and more"), &value));
    ck_assert_uint_eq(value, 9);
}
END_TEST

START_TEST(unpacking_refuses_another_type_and_a_short_value) {
    uint8_t port[ISO_PACKED_SIZE];
    iso_pack_port(5, port);
    uint64_t value;
    assert_fails(NULL, iso_unpack_capability(port, sizeof port, &value), ISO_E_INVALID, "not a capability");
    assert_fails(NULL, iso_unpack_port(port, sizeof port - 1, &value), ISO_E_INVALID, "not a port");
    assert_fails(NULL, iso_unpack_port(BYTES("\x05"), &value), ISO_E_INVALID, "not a port");
    assert_fails(NULL, iso_unpack_port(NULL, 0, &value), ISO_E_INVALID, "not a port");
}
END_TEST

static void *fail_to_unpack_a_capability(void *status) {
    *(int *)status = iso_unpack_capability(NIL, &(iso_capability){0});
    return NULL;
}

START_TEST(each_thread_has_its_own_last_error) {
    int status = iso_unpack_port(NIL, &(iso_port){0}), other_status = 0;
    pthread_t thread;
    require(pthread_create(&thread, NULL, fail_to_unpack_a_capability, &other_status) == 0);
    pthread_join(thread, NULL);
    ck_assert_int_eq(other_status, ISO_E_INVALID);
    assert_fails(NULL, status, ISO_E_INVALID, "not a port");
}
END_TEST

TCase *value_tests(void) {
    TCase *tests = tcase_create("values");
    tcase_add_test(tests, the_version_is_the_packages);
    tcase_add_test(tests, each_code_is_named_as_on_the_wire);
    tcase_add_test(tests, json_comes_back_as_it_went_in);
    tcase_add_test(tests, json_is_read_up_to_its_size_with_a_bom_and_crlf);
    tcase_add_test(tests, a_failed_conversion_names_the_place_and_gives_nothing);
    tcase_add_test(tests, ports_and_capabilities_pack_as_their_ext_types);
    tcase_add_test(tests, unpacking_refuses_another_type_and_a_short_value);
    tcase_add_test(tests, each_thread_has_its_own_last_error);
    return tests;
}
