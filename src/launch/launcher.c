#include "launch/launcher.h"

#include "launch/follower.h"
#include "launch/leader.h"
#include "launch/meeting.h"
#include "launch/printing.h"
#include "launch/report_file.h"

static int follow(const job *j, const site *s, front *f, finding *failure)
{
    channel *c = NULL;
    int status = meeting_enter(s, f, &c, failure);
    if (status)
        return status;
    follower_manner manner = {.tells_loss = s->kind == SITE_NODES || s->index == 1};
    return follower_run(j, f, c, manner);
}

static int take_part(const job *j, const site *s, front *f, finding *failure)
{
    const char *report_path = s->index == 0 || s->index == -1 ? j->report_path : "";
    if (report_path[0] && report_file_check(report_path, &failure->summary))
        return 2;
    ticket t;
    gate *g = NULL;
    if (meeting_open(j, s, &t, &g, failure)) {
        if (report_path[0])
            report_file_write(report_path, failure, "", NULL);
        return 1;
    }
    return g ? leader_run(j, s, f, &t, g) : follow(j, s, f, failure);
}

int launcher_run(const job *j, const site *s)
{
    front f;
    finding failure = {0};
    int status = front_open(&f, &failure.summary) ? 1 : take_part(j, s, &f, &failure);
    printing_say_finding(NULL, &failure);
    finding_clear(&failure);
    return status;
}
