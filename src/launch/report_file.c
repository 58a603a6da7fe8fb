#include "launch/report_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/json.h"

static int write_file(const char *path, const char *mode, const char *content, muster_error *err)
{
    FILE *file = fopen(path, mode);
    bool is_written = file && fputs(content, file) >= 0;
    if (file && fclose(file) == 0 && is_written)
        return 0;
    return FAIL(err, "cannot write --report '%s': %s", path, strerror(errno));
}

/* An earlier job's report must not pass for this one's, should this one be killed. */
int report_file_check(const char *path, muster_error *err)
{
    return write_file(path, "we", "", err);
}

int report_file_write(const char *path, const finding *root, const char *earlier, muster_error *err)
{
    text json = {0};
    json_open_object(&json, NULL);
    json_open_array(&json, "findings");
    if (root->summary.message[0])
        finding_write_json(root, &json);
    if (earlier[0])
        json_add_raw(&json, NULL, earlier);
    json_close_array(&json);
    json_close_object(&json);
    text_add(&json, "\n");
    int status = json.failed ? FAIL_MEMORY(err) : write_file(path, "ae", text_view(&json), err);
    text_clear(&json);
    return status;
}
