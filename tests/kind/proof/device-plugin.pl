# A device plugin with two make-believe devices, in just enough HTTP/2 for a kubelet. As real ones
# do, it registers again when the kubelet has removed its socket.
use strict;
use IO::Select;
use IO::Socket::UNIX;

my $folder = '/var/lib/kubelet/device-plugins';
$SIG{CHLD} = 'IGNORE';

sub field { chr($_[0] << 3 | 2) . chr(length $_[1]) . $_[1] }
sub message { pack 'C N/a*', 0, $_[0] }
sub frame { my ($type, $flags, $stream, $body) = @_; substr(pack('N', length $body), 1) . pack('CCN', $type, $flags, $stream) . $body }

# The kubelet asks for the options, then for the devices, and after that only for allocations.
sub serve {
    my ($peer) = @_;
    my @answers = ('', join '', map { field(1, field(1, $_) . field(2, 'Healthy')) } 'a', 'b');
    read $peer, my $preface, 24;
    print $peer frame(4, 0, 0, '');
    while (read($peer, my $head, 9) == 9) {
        my ($length, $type, $flags, $stream) = unpack 'NCCN', "\0$head";
        read $peer, my $body, $length;
        print $peer frame($type, 1, 0, $type == 6 ? $body : '') if ($type == 4 || $type == 6) && !($flags & 1);
        next unless $type == 0 && $flags & 1;
        my $is_a_stream = @answers == 1;
        my $answer = shift(@answers) // field(1, field(1, field(1, 'TOY') . field(2, '1')));
        print $peer frame(1, 4, $stream, "\x88\x0f\x10\x10application/grpc"), frame(0, 0, $stream, message($answer));
        print $peer frame(1, 5, $stream, "\0\x0bgrpc-status\x010") unless $is_a_stream;
    }
}

sub register {
    open my $curl, '|-', qw(curl -s --http2-prior-knowledge --retry 60 --retry-delay 1 --retry-all-errors -o /dev/null
        -H content-type:application/grpc --data-binary @- --unix-socket), "$folder/kubelet.sock", 'http://localhost/v1beta1.Registration/Register';
    print $curl message(field(1, 'v1beta1') . field(2, 'toy.sock') . field(3, 'example.com/toy'));
    close $curl;
}

while (1) {
    my $server = IO::Socket::UNIX->new(Local => "$folder/toy.sock", Listen => 8) or die "toy.sock: $!";
    fork or register(), exit;
    while (-e "$folder/toy.sock") {
        IO::Select->new($server)->can_read(0.2) or next;
        my $peer = $server->accept;
        fork or serve($peer), exit;
    }
}
