// It works in the current folder, which must be its own.
#include "base/folder.h"
#include "unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static int open_folder(const char *path)
{
    const char *problem;
    int folder = folder_open_private(path, &problem);
    assert_true(folder >= 0);
    return folder;
}

static void expect_refusal(const char *path, const char *expected)
{
    const char *problem = NULL;
    assert_int_equal(folder_open_private(path, &problem), -1);
    assert_string_equal(problem, expected);
}

static int make_file(int folder, const char *name, off_t size, time_t modified)
{
    int file = openat(folder, name, O_RDWR | O_CREAT | O_EXCL, 0600);
    assert_int_equal(ftruncate(file, size), 0);
    assert_int_equal(futimens(file, (struct timespec[]){{modified, 0}, {modified, 0}}), 0);
    return file;
}

static bool exists(int folder, const char *name)
{
    return faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

UNIT_TEST(default_folders_are_per_user)
{
    char path[64];
    folder_default(0, 1000, path, sizeof path);
    assert_string_equal(path, "/tmp/vacate-1000");
    folder_default(1, 4294967294U, path, sizeof path);
    assert_string_equal(path, "/dev/shm/vacate-4294967294");
}

UNIT_TEST(a_new_folder_is_private)
{
    struct stat status;
    close(open_folder("new/"));
    assert_int_equal(stat("new", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0700);
    close(open_folder("new"));
}

UNIT_TEST(unsafe_folders_are_refused)
{
    close(open_folder("real"));
    assert_int_equal(symlink("real", "link"), 0);
    expect_refusal("link", "it is a symbolic link");
    expect_refusal("link//", "it is a symbolic link");
    assert_int_equal(chmod("real", 0770), 0);
    expect_refusal("real", "other users can write to it");
    expect_refusal("absent/inner", "No such file or directory");
    close(make_file(AT_FDCWD, "file", 1, 1));
    expect_refusal("file", "Not a directory");

    assert_int_equal(chmod("real", 0700), 0);
    bool gave_away = chown("real", geteuid() + 1, -1) == 0;
    expect_refusal(gave_away ? "real" : "/", "it belongs to another user");
}

UNIT_TEST(a_record_lives_while_it_is_locked)
{
    int writer = make_file(AT_FDCWD, "locked", 1, 1), reader = open("locked", O_RDONLY);
    assert_int_equal(flock(writer, LOCK_SH), 0);
    assert_false(folder_record_is_dead(reader));
    close(writer);
    assert_true(folder_record_is_dead(reader));
    close(reader);
}

UNIT_TEST(pruning_keeps_the_living_the_newest_and_what_is_not_ours)
{
    enum {
        DEAD = FOLDER_KEPT_RECORDS + 7
    };
    static const char *const strangers[] = {"notes.vacate", "1-a.txt", "1-a.vacate.bak"};
    char name[64];
    int folder = open_folder("pruned"), live = make_file(folder, "1-ab" RECORD_SUFFIX, 1, 1);
    assert_int_equal(flock(live, LOCK_SH), 0);
    close(make_file(folder, "1-ab" SOCKET_SUFFIX, 0, 1));
    close(make_file(folder, "2-ab" RECORD_SUFFIX, 0, 1));
    close(make_file(folder, "126-ab" SOCKET_SUFFIX, 0, 1));
    assert_int_equal(mkfifoat(folder, "3-ab" RECORD_SUFFIX, 0600), 0);
    for (const char *const *stranger = strangers; stranger < END_OF(strangers); stranger++)
        close(make_file(folder, *stranger, 1, 1));
    for (int i = 0; i < DEAD; i++) {
        snprintf(name, sizeof name, "%d-ab" RECORD_SUFFIX, 100 + i);
        close(make_file(folder, name, 1, 1000 + i));
    }

    folder_prune(folder);

    for (int i = 0; i < DEAD; i++) {
        snprintf(name, sizeof name, "%d-ab" RECORD_SUFFIX, 100 + i);
        assert_int_equal(exists(folder, name), i >= DEAD - FOLDER_KEPT_RECORDS);
    }
    assert_false(exists(folder, "126-ab" SOCKET_SUFFIX));
    assert_true(exists(folder, "1-ab" RECORD_SUFFIX) && exists(folder, "1-ab" SOCKET_SUFFIX));
    assert_true(exists(folder, "2-ab" RECORD_SUFFIX));
    for (const char *const *stranger = strangers; stranger < END_OF(strangers); stranger++)
        assert_true(exists(folder, *stranger));
    close(live);
    close(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(default_folders_are_per_user),
        cmocka_unit_test(a_new_folder_is_private),
        cmocka_unit_test(unsafe_folders_are_refused),
        cmocka_unit_test(a_record_lives_while_it_is_locked),
        cmocka_unit_test(pruning_keeps_the_living_the_newest_and_what_is_not_ours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
