// The workloads of actors.lua on the Dart VM. usage: dartaotruntime actors.aot WORKLOAD COUNT
import 'dart:async';
import 'dart:io';
import 'dart:isolate';

const ringSize = 503;
final body = 'x' * 40;

void require(bool condition) {
  if (condition) return;
  stderr.writeln('a message is missing, out of order or damaged');
  exit(1);
}

void verify(Map message, int id) =>
    require(message['id'] == id && message['op'] == 'put' && message['body'] == body);

void echo(SendPort parent) => parent.send(RawReceivePort(parent.send).sendPort);

void sink((SendPort, int) start) {
  final (parent, count) = start;
  var seen = 0;
  final port = RawReceivePort((Map message) {
    verify(message, ++seen);
    if (seen == count) parent.send(seen);
  });
  parent.send(port.sendPort);
}

void link((SendPort, SendPort, int) start) {
  var (parent, nextLink, expected) = start;
  final port = RawReceivePort((int hops) {
    require(hops == expected);
    expected += ringSize;
    nextLink.send(hops + 1);
  });
  parent.send(port.sendPort);
}

// Each workload gives the microseconds that one operation takes. Raw ports are Dart's fastest.
class Workloads {
  final inbox = RawReceivePort();
  late final parent = inbox.sendPort;

  Future<Object?> receive() {
    final arrival = Completer<Object?>.sync();
    inbox.handler = arrival.complete;
    return arrival.future;
  }

  Future<SendPort> start<T>(void Function(T) entry, T arguments) async {
    final answer = receive();
    unawaited(Isolate.spawn(entry, arguments));
    return await answer as SendPort;
  }

  Future<int> rally<T>(SendPort to, T first, T? Function(T) step) async {
    final done = Completer<void>();
    inbox.handler = (T answer) {
      final message = step(answer);
      message == null ? done.complete() : to.send(message);
    };
    final clock = Stopwatch()..start();
    to.send(first);
    await done.future;
    return clock.elapsedMicroseconds;
  }

  Future<double> roundTrip(int count) async {
    var id = 1;
    final first = {'id': id, 'op': 'put', 'body': body};
    final elapsed = await rally<Map>(await start(echo, parent), first, (message) {
      verify(message, id);
      message['id'] = ++id;
      return id <= count ? message : null;
    });
    return elapsed / count;
  }

  Future<double> stream(int count) async {
    final to = await start(sink, (parent, count));
    final message = {'id': 0, 'op': 'put', 'body': body};
    final clock = Stopwatch()..start();
    for (var id = 1; id <= count; id++) {
      to.send(message..['id'] = id);
    }
    require(await receive() == count);
    return clock.elapsedMicroseconds / count;
  }

  Future<double> ring(int count) async {
    var head = parent;
    for (var position = ringSize - 1; position > 0; position--) {
      head = await start(link, (parent, head, position));
    }
    var total = 0;
    final elapsed = await rally<int>(head, 1, (hops) {
      require(hops == (total += ringSize));
      return total < count ? hops + 1 : null;
    });
    return elapsed / total;
  }

  Future<double> spawn(int count) async {
    final clock = Stopwatch()..start();
    for (var i = 0; i < count; i++) {
      await start(echo, parent);
    }
    return clock.elapsedMicroseconds / count;
  }
}

Future<void> main(List<String> arguments) async {
  final workloads = Workloads();
  final count = int.parse(arguments[1]);
  if (arguments[0] == 'idle') {
    await workloads.spawn(count);
    return print('ready');
  }
  final workload = {
    'round_trip': workloads.roundTrip,
    'stream': workloads.stream,
    'ring': workloads.ring,
    'spawn': workloads.spawn,
  }[arguments[0]]!;
  await workload(count ~/ 10 + 1); // to warm up
  print(await workload(count) / 1e6);
  exit(0);
}
