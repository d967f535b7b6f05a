# Runs a command, and kills it at its Nth step: a line that it logs, or a file that is created or renamed in the
# directories that nodereg writes. Prints "killed", unless the command ended first.
# Perl, because it is the one way to inotify that every host has.
#
# usage: perl kill-at-step.pl write|line N COMMAND...
use strict;
use POSIX qw(WNOHANG uname);

my ($step, $left, @command) = @ARGV;
my ($inotify_init, $inotify_add_watch) = (uname)[4] eq 'x86_64' ? (294, 254) : (26, 27);
my $created_or_renamed = 0x100 | 0x80;

my ($steps, $log);
if ($step eq 'line') {
    pipe $steps, $log or die $!;
} else {
    my $descriptor = syscall($inotify_init, 0);
    for (qw(/etc/kubernetes /etc/kubernetes/pki /etc/nodereg/conf.d /var/lib/nodereg /var/lib/kubelet /var/lib/kubelet/pki)) {
        mkdir(my $directory = $_);
        syscall($inotify_add_watch, $descriptor, $directory, $created_or_renamed) >= 0 or die "$directory: $!";
    }
    open $steps, '<&=', $descriptor or die $!;
}

my $victim = fork or do { open STDOUT, '>&', STDERR; open STDERR, '>&', $log if $log; exec @command };
until (waitpid $victim, WNOHANG) {
    vec(my $readable = '', fileno $steps, 1) = 1;
    next unless select $readable, undef, undef, 0.2;
    sysread $steps, my $buffer, 65536;
    $left -= $log ? (() = $buffer =~ /^\[ *\d/mg) : (() = unpack '(x12 L/a)*', $buffer);
    next if $left > 0;
    print 'killed' if kill 'KILL', $victim;
    waitpid $victim, 0;
    last;
}
