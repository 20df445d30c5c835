/* The stored format. Any change to what is stored needs a new FORMAT_VERSION, and a migration. */
#pragma once

enum {
    FORMAT_VERSION = 1,          /* the database's user_version */
    APPLICATION_ID = 0x69736f70, /* "isop" */
};

/* The statements that create the tables of the present version. */
extern const char schema_sql[];
