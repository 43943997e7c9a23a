-- Notes that a puller has had the reply to a pull, and so may make that pull's calls.

return function(request)
  use('tidy').note_received(request.puller, request.serial)
end
