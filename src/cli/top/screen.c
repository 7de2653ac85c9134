#include "cli/top/screen.h"

#include "base/clock.h"
#include "base/notes.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/top/errand.h"
#include "cli/top/page.h"

#include <curses.h>
#include <errno.h>
#include <libgen.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define REFRESH_PERIOD SECOND
#define MESSAGE_LIFE (8 * SECOND)

enum {
    KEY_WAIT_MS = 100,
    PAGE_STEP = 10,
    DEFAULT_COLOUR = -1,
};

static struct {
    struct overview *overview;
    struct view view;
    uint64_t message_time;
    bool has_colour;
    bool has_chosen; // the user has moved the selection
    attr_t attributes[INK_END];
} screen;

static void set_ink(enum ink ink, short foreground, short background, attr_t in_colour, attr_t without)
{
    screen.attributes[ink] = without;
    if (screen.has_colour && init_pair((short)ink, foreground, background) == OK)
        screen.attributes[ink] = COLOR_PAIR(ink) | in_colour;
}

static void set_inks(void)
{
    static const short basic[PALETTE_SIZE] = {COLOR_GREEN,  COLOR_BLUE, COLOR_MAGENTA,
                                              COLOR_YELLOW, COLOR_CYAN, COLOR_RED};
    static const short finer[PALETTE_SIZE] = {71, 68, 176, 179, 73, 167};
    const char *no_color = getenv("NO_COLOR");
    screen.has_colour = !(no_color && *no_color) && has_colors() && start_color() == OK;
    short paper = screen.has_colour && use_default_colors() == OK ? DEFAULT_COLOUR : COLOR_BLACK;
    bool is_fine = COLORS >= 256;
    screen.attributes[INK_BOLD] = A_BOLD;
    screen.attributes[INK_FAINT] = A_DIM;
    screen.attributes[INK_KEY] = A_REVERSE;
    set_ink(INK_HEADING, is_fine ? 255 : COLOR_BLACK, is_fine ? 238 : COLOR_WHITE, A_NORMAL,
            A_BOLD | A_UNDERLINE);
    set_ink(INK_SELECTED, is_fine ? 231 : COLOR_BLACK, is_fine ? 24 : COLOR_CYAN, A_NORMAL, A_REVERSE);
    set_ink(INK_GOOD, COLOR_GREEN, paper, A_NORMAL, A_NORMAL);
    set_ink(INK_RESTING, COLOR_CYAN, paper, A_NORMAL, A_NORMAL);
    set_ink(INK_CHANGING, COLOR_YELLOW, paper, A_NORMAL, A_NORMAL);
    set_ink(INK_BAD, COLOR_RED, paper, A_BOLD, A_BOLD);
    set_ink(INK_OUTSIDE_FILL, COLOR_BLACK, is_fine ? 245 : COLOR_WHITE, A_NORMAL, A_NORMAL);
    for (int i = 0; i < PALETTE_SIZE; i++) {
        const short *palette = is_fine ? finer : basic;
        set_ink(INK_NAME + i, palette[i], paper, A_BOLD, A_NORMAL);
        set_ink(INK_FILL + i, COLOR_BLACK, palette[i], A_NORMAL, A_NORMAL);
    }
}

__attribute__((format(printf, 2, 3))) static void say(enum ink ink, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(screen.view.message, sizeof screen.view.message, format, arguments);
    va_end(arguments);
    screen.view.message_ink = ink;
    screen.message_time = clock_now();
}

static void show_note(const char *message)
{
    if (!*screen.view.message)
        say(INK_FAINT, "%s", message);
}

// The selection stays with its process, wherever that is in the new list.
static size_t find_selection(const struct overview *fresh)
{
    const struct overview *old = screen.overview;
    const struct holder *was = old && old->holder_count ? &old->holders[screen.view.selected] : NULL;
    if (!was || (!was->account && !screen.has_chosen))
        return 0;
    size_t selected = smaller(screen.view.selected, subtract_or_zero(fresh->holder_count, 1));
    for (size_t i = 0; i < fresh->holder_count; i++)
        if (fresh->holders[i].pid == was->pid && fresh->holders[selected].pid != was->pid)
            selected = i;
    return selected;
}

static bool read_again(void)
{
    struct overview *fresh = overview_read(SNAPSHOT_TOTALS);
    if (!fresh)
        return false;
    screen.view.selected = find_selection(fresh);
    overview_free(screen.overview);
    screen.overview = fresh;
    return true;
}

static bool draw(void)
{
    struct canvas canvas;
    if (!canvas_open(&canvas, COLS, LINES, screen.has_colour))
        return false;
    page_draw_live(&canvas, screen.overview, &screen.view);
    for (int row = 0; row < canvas.height; row++) {
        for (int column = 0; column < canvas.width; column++) {
            const struct cell *cell = &canvas.cells[(size_t)row * canvas.width + column];
            attrset(screen.attributes[cell->ink]);
            if (cell->character)
                mvaddnwstr(row, column, &cell->character, 1);
        }
    }
    refresh();
    canvas_close(&canvas);
    return true;
}

static void move_selection(long step)
{
    long last = (long)subtract_or_zero(screen.overview->holder_count, 1),
         wanted = (long)screen.view.selected + step;
    screen.view.selected = (size_t)(wanted < 0 ? 0 : wanted > last ? last : wanted);
    screen.has_chosen = true;
    *screen.view.message = '\0';
}

static bool start_for_job(const struct account *account, enum action action)
{
    const struct accounts *all = &screen.overview->accounts;
    bool has_started = true;
    for (size_t i = 0; has_started && i < all->count; i++)
        if (all->items[i] == account || accounts_are_one_job(all->items[i], account))
            has_started = errand_start(all->items[i], action);
    return has_started;
}

static void ask_selected(enum action action, const char *verb)
{
    if (!screen.overview->holder_count)
        return;
    const struct holder *holder = &screen.overview->holders[screen.view.selected];
    if (!holder->account)
        say(INK_BAD, "%s is not under vacate, or is another user's", holder->name);
    else if (start_for_job(holder->account, action))
        say(INK_CHANGING, "Asking %s to %s", holder->name, verb);
    else
        say(INK_BAD, "Cannot ask %s: %s", holder->name, strerror(errno));
}

static void obey(int key)
{
    switch (key) {
        // clang-format off
    case KEY_UP: case 'k': move_selection(-1); break;
    case KEY_DOWN: case 'j': move_selection(1); break;
    case KEY_PPAGE: move_selection(-PAGE_STEP); break;
    case KEY_NPAGE: move_selection(PAGE_STEP); break;
    case KEY_HOME: move_selection(INT_MIN); break;
    case KEY_END: move_selection(INT_MAX); break;
    case 't': ask_selected(ACTION_TRIM, "trim"); break;
    case 's': ask_selected(ACTION_SLEEP, "sleep"); break;
    case 'w': ask_selected(ACTION_WAKE, "wake"); break;
    case KEY_RESIZE: case '\f': clear(); break;
    default: break;
        // clang-format on
    }
}

// Where SIGHUP is ignored, nothing else would end the loop.
static bool terminal_is_gone(void)
{
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    return poll(&input, 1, 0) > 0 && input.revents & (POLLHUP | POLLERR | POLLNVAL);
}

// ncurses can lose a SIGWINCH that comes while it handles the one before.
static void follow_size(void)
{
    struct winsize size;
    if (!ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) && size.ws_row && size.ws_col &&
        is_term_resized(size.ws_row, size.ws_col))
        resizeterm(size.ws_row, size.ws_col);
}

// Returns false when memory runs out.
static bool run_loop(void)
{
    uint64_t next_refresh = 0;
    for (int key = ERR; key != 'q' && key != KEY_F(10) && !terminal_is_gone(); key = getch()) {
        if (key != ERR)
            obey(key);
        follow_size();
        if (clock_now() - screen.message_time > MESSAGE_LIFE)
            *screen.view.message = '\0';
        struct errand_result result;
        bool has_result = errand_collect(&result), is_due = clock_now() >= next_refresh;
        if (has_result)
            say(result.reply.outcome == OUTCOME_DONE ? INK_GOOD : INK_BAD, "%s: %s", result.name,
                result.reply.message);
        if (is_due)
            next_refresh = larger(next_refresh, clock_now() - REFRESH_PERIOD / 2) + REFRESH_PERIOD;
        if ((is_due || has_result) && !read_again())
            return false;
        if (is_due)
            chart_remember(&screen.view.history, screen.overview);
        if ((is_due || has_result || key != ERR) && !draw())
            return false;
    }
    return true;
}

// The ncurses in our packages names its folders differently from a system's, so it brings its own.
static void offer_packaged_terminals(void)
{
    char own[PATH_MAX], *folders;
    const char *others = getenv("TERMINFO_DIRS");
    if (realpath("/proc/self/exe", own) &&
        asprintf(&folders, "%s:%s/../share/vacate/terminfo", others ? others : "", dirname(own)) > 0) {
        setenv("TERMINFO_DIRS", folders, 1);
        free(folders);
    }
}

int screen_run(void)
{
    offer_packaged_terminals();
    SCREEN *terminal = newterm(NULL, stdout, stdin);
    if (!terminal)
        return command_fail("ncurses does not know this terminal: set TERM=xterm-256color, or use --once");
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    timeout(KEY_WAIT_MS);
    set_inks();
    note_listener = show_note;
    bool has_memory = run_loop();
    endwin();
    delscreen(terminal);
    overview_free(screen.overview);
    return has_memory ? EXIT_SUCCESS : command_fail("out of memory");
}
