#!/usr/bin/env escript
%%! +P 1000000
%% The workloads of actors.lua on Erlang processes. usage: escript actors.escript WORKLOAD COUNT
%% A message that fails to match crashes its receiver, and through the link the whole program.
-mode(compile).

-define(RING, 503).
-define(BODY, <<"xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx">>).
-define(EXPECTED(Id), #{id := Id, op := <<"put">>, body := ?BODY}).

main(["idle", Count]) ->
    timed(spawn, list_to_integer(Count)),
    io:format("ready~n"),
    timer:sleep(infinity);
main([Name, Count]) ->
    Workload = list_to_atom(Name),
    timed(Workload, list_to_integer(Count) div 10 + 1), % to warm up
    io:format("~w~n", [timed(Workload, list_to_integer(Count))]).

%% The seconds that one operation takes.
timed(round_trip, Count) ->
    To = start(fun echo/1, []),
    each(Count, fun() -> rally(To, message(), Count) end);
timed(stream, Count) ->
    %% Off the heap, a long queue is not copied by each collection.
    To = start(fun(Parent) -> sink(Parent, 1, Count) end, [{message_queue_data, off_heap}]),
    each(Count, fun() -> stream(To, message(), 1, Count), Count = receive Seen -> Seen end end);
timed(ring, Count) ->
    Add = fun(Position, Next) -> start(fun(_) -> relay(Next, Position) end, []) end,
    Head = lists:foldr(Add, self(), lists:seq(1, ?RING - 1)),
    Total = ceil(Count / ?RING) * ?RING,
    each(Total, fun() -> laps(Head, 0, Total) end);
timed(spawn, Count) ->
    each(Count, fun() -> spawn_many(Count) end).

each(Count, Work) ->
    Began = erlang:monotonic_time(nanosecond),
    Work(),
    (erlang:monotonic_time(nanosecond) - Began) / 1.0e9 / Count.

start(Entry, Options) ->
    Parent = self(),
    spawn_opt(fun() -> Parent ! self(), Entry(Parent) end, [link | Options]),
    receive Child -> Child end.

%% An echo cannot fail, so these go without the cost of a link.
spawn_many(0) -> ok;
spawn_many(Left) ->
    Parent = self(),
    Child = spawn(fun() -> Parent ! self(), echo(Parent) end),
    receive Child -> spawn_many(Left - 1) end.

message() -> #{id => 1, op => <<"put">>, body => ?BODY}.

echo(Parent) ->
    receive Message -> Parent ! Message end,
    echo(Parent).

rally(_, #{id := Id}, Count) when Id > Count -> ok;
rally(To, #{id := Id} = Message, Count) ->
    To ! Message,
    ?EXPECTED(Id) = Answer = receive Any -> Any end,
    rally(To, Answer#{id := Id + 1}, Count).

stream(_, _, Id, Count) when Id > Count -> ok;
stream(To, Message, Id, Count) ->
    To ! Message#{id := Id},
    stream(To, Message, Id + 1, Count).

sink(Parent, Id, Count) when Id > Count -> Parent ! Count;
sink(Parent, Id, Count) ->
    ?EXPECTED(Id) = receive Any -> Any end,
    sink(Parent, Id + 1, Count).

relay(Next, Expected) ->
    Expected = receive Hops -> Hops end,
    Next ! Expected + 1,
    relay(Next, Expected + ?RING).

laps(_, Total, Total) -> ok;
laps(Head, Done, Total) ->
    Head ! Done + 1,
    Expected = Done + ?RING,
    Expected = receive Hops -> Hops end,
    laps(Head, Expected, Total).
